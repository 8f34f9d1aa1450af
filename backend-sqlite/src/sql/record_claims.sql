INSERT INTO winddown_claims (queue, claimed_at, jobs) VALUES (?1, ?2, ?3)
ON CONFLICT (queue, claimed_at) DO UPDATE SET jobs = jobs + ?3
