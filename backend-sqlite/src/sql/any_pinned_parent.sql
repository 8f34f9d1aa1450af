SELECT 1 FROM winddown_dependencies d
WHERE dependant = ?1 AND (SELECT pinned FROM winddown_jobs WHERE id = d.parent)
