SELECT substr(name, length(?1) + 2) FROM winddown_queue_settings
WHERE unlikely(name >= ?1 || char(10) || ?2) AND unlikely(name < ?1 || char(11))
  AND rate_jobs IS NULL AND claims <> 0
ORDER BY name
