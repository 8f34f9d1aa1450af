SELECT id FROM winddown_jobs WHERE id < ?1 AND length(id) = 16 ORDER BY id DESC LIMIT ?2
