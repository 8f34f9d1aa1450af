SELECT EXISTS (SELECT 1 FROM winddown_lanes INDEXED BY winddown_closed
               WHERE queue = ?1 AND opens_at IS NOT NULL)
   AND EXISTS (SELECT 1 FROM winddown_lanes INDEXED BY winddown_open
               WHERE queue = ?1 AND opens_at IS NULL)
