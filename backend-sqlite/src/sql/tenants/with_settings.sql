SELECT substr(name, length(?1) + 2) FROM winddown_queue_settings
WHERE unlikely(name >= ?1 || char(10) || ?2) AND unlikely(name < ?1 || char(11))
  AND (paused OR concurrency IS NOT NULL OR rate_jobs IS NOT NULL OR weight IS NOT NULL
       OR +held_until > ?3)
ORDER BY name
