SELECT 1 FROM winddown_marks WHERE job = ?1 AND name = ?2 AND count < ?3
