SELECT seq, id,
       CASE WHEN pinned
       THEN NOT EXISTS (SELECT 1 FROM winddown_dependencies WHERE parent = j.id)
           AND NOT (state = 'completed' AND EXISTS (SELECT 1 FROM winddown_pins WHERE parent = j.id)) END
FROM winddown_jobs j
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
