-- ARGV: a list of settlements. Returns the stale ids, joined.
local stale = {}
settle(1, stale)
commit()
return table.concat(stale)
