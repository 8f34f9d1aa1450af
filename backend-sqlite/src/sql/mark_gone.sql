UPDATE winddown_workers SET gone = 1, stopping = ?2, renewed_at = iif(gone, renewed_at, ?3)
WHERE id = ?1
