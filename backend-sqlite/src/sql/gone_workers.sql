-- One gone worker, or all. A record of format 1 has no `renewed_at`.
SELECT id, name, stopping, iif(renewed_at, renewed_at, joined_at), lease FROM winddown_workers
WHERE gone AND (?1 IS NULL OR id = ?1) AND length(id) = 16
