SELECT child, child, EXISTS (SELECT 1 FROM winddown_jobs WHERE id = c.child AND caller IS NOT c.caller)
FROM winddown_children c
WHERE child >= coalesce(?1, '')
ORDER BY child
