SELECT name, timing, template, next_at FROM winddown_schedules WHERE name > ?1 ORDER BY name
