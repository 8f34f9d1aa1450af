REPLACE INTO winddown_children (child, caller, name, keep, retries) VALUES (?1, ?2, ?3, ?4, ?5)
