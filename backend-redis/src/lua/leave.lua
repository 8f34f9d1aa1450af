-- ARGV: worker, limit. Returns its orphans.
local worker, found = ARGV[1], {}
mark_stopping(worker)
mark_gone(worker)
gather_orphans(worker, tonumber(ARGV[2]) --[[@as number]], found)
return found
