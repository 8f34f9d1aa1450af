-- For each of the jobs that are next to be pruned, how many entries and pins go with it.
SELECT entries + iif(state = 'completed', 0, coalesce(length(parents), 0) / 16)
FROM winddown_jobs INDEXED BY winddown_final
WHERE expires_at <= ?1 AND NOT pinned
ORDER BY expires_at, seq
-- If no job has either, none is looked at.
LIMIT iif(EXISTS (SELECT 1 FROM winddown_journal) OR EXISTS (SELECT 1 FROM winddown_pins), ?2, 0)
