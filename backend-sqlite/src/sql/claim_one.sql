UPDATE winddown_jobs SET state = 'running', worker = ?1, exchange = ?2, claimed_at = ?3 WHERE seq = ?4
