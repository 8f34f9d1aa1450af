DELETE FROM winddown_follow_ups
WHERE job = ?1 AND NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = ?1)
