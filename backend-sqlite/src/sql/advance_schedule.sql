UPDATE winddown_schedules SET next_at = ?4 WHERE name = ?1 AND timing = ?2 AND next_at = ?3
