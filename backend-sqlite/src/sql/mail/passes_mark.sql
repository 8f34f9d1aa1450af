-- Whether this position is the first beyond a mark. So a wake that must be left for later is left once.
SELECT 1 FROM winddown_marks WHERE job = ?1 AND name = ?2 AND count = ?3 - 1
