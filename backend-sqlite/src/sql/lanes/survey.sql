-- Whether a queue has a closed lane; and whether it has an open lane of a named tenant, or a setting
-- for the jobs with no tenant.
SELECT EXISTS (SELECT 1 FROM winddown_lanes INDEXED BY winddown_closed
               WHERE queue = ?1 AND opens_at IS NOT NULL),
       EXISTS (SELECT 1 FROM winddown_lanes INDEXED BY winddown_open
               WHERE queue = ?1 AND opens_at IS NULL AND tenant <> '')
       OR EXISTS (SELECT 1 FROM winddown_queue_settings WHERE name = ?1 || char(10))
