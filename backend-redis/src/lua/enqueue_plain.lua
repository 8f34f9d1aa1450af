-- ARGV: groups of jobs, none with rules. It spares the commonest call the cost of defining all that
-- rules need, and replies as `enqueue` does.
return atomically(function()
  local groups, ids = read_groups(1)
  local stored = already_stored(ids)
  for _, group in ipairs(groups) do add_plain(group, stored) end
  send_and_wake()
  return { false, '' }
end)
