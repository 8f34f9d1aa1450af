UPDATE winddown_jobs SET place = NULL WHERE seq = ?1
