INSERT OR IGNORE INTO winddown_pins (dependant, parent)
SELECT dependant, parent FROM winddown_dependencies WHERE dependant = ?1
