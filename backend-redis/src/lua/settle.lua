-- ARGV: a list of settlements. Returns the stale ids, joined.
return atomically(function()
  local stale = {}
  settle(1, stale)
  unblock_and_send()
  return table.concat(stale)
end)
