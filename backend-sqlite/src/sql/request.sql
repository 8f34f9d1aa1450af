UPDATE winddown_workers SET stop_requested = stop_requested OR ?2,
    stop_at = coalesce(min(stop_at, ?3), stop_at, ?3),
    quiet = coalesce(?4, quiet), quiet_requests = quiet_requests % 1000000000 + (?4 IS NOT NULL)
WHERE id = ?1 AND NOT gone
