SELECT seq FROM winddown_jobs INDEXED BY winddown_held
WHERE worker = ?1 AND exchange = ?2
ORDER BY suspect DESC, priority DESC, due_at, seq
