SELECT id, id,
       CASE WHEN pinned
       THEN NOT EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
                        WHERE parent = j.id)
           AND NOT (state = 'completed' AND EXISTS (SELECT 1 FROM winddown_pins INDEXED BY winddown_pinned
                                                    WHERE parent = j.id)) END
FROM winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1
WHERE id >= coalesce(?1, '')
ORDER BY id
