-- The jobs whose time has passed, from a given one on. With each: how many entries and pins go with
-- it, whether a dependant needs it, and whether plain SQL has made it unfinished again.
SELECT expires_at, seq, created_at,
       max(0, min(entries, 1 << 32))
           + iif(state = 'completed', 0, coalesce(length(parents), 0) / 16),
       -- SQLite looks into each table once, and for each job only if it is not empty.
       CASE WHEN EXISTS (SELECT 1 FROM winddown_dependencies)
                AND EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
                            WHERE parent = j.id)
              OR EXISTS (SELECT 1 FROM winddown_pins) AND state = 'completed'
                AND EXISTS (SELECT 1 FROM winddown_pins INDEXED BY winddown_pinned
                            WHERE parent = j.id)
            THEN 1 ELSE 0 END,
       state = 'waiting' OR state = 'scheduled' OR state = 'ready' OR state = 'running'
FROM winddown_jobs j INDEXED BY winddown_final
WHERE expires_at BETWEEN ?1 AND ?3 AND (expires_at > ?1 OR seq > ?2) AND NOT pinned
ORDER BY expires_at, seq
