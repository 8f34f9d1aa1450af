-- ARGV: a subject; the name of a setting, or 'rate' or 'tenant_rate'; and its numbers, of which there are
-- none to unset it. 'held' has 'after' or 'at', and a time.
return atomically(function()
  local subject, name, set = ARGV[1], ARGV[2], settings(ARGV[1])
  local first, second, changed = tonumber(ARGV[3]), tonumber(ARGV[4]), true
  if name == 'held' then
    set.held = math.max(set.held or 0, resolve(ARGV[3], ARGV[4]))
  elseif name == 'rate' then
    if set.jobs ~= first or set.period ~= second then discard('claims:' .. subject) end
    set.jobs, set.period = first, second
  elseif name == 'tenant_rate' then
    changed = set.tenant_jobs ~= first or set.tenant_period ~= second
    set.tenant_jobs, set.tenant_period = first, second
  else
    changed, set[name] = set[name] ~= first, first
    if name == 'paused' and not first then set.held = nil end
  end
  write_settings(subject)

  -- Claims open the lanes, a part at a time, and close again those that still have no room.
  local queue, tenant = tenants.parts(subject)
  if queue then
    review_tenant(subject)
    if name ~= 'held' and lanes.under('closed:' .. queue, tenant, 1)[1] then
      apply('ZADD', 'openings:' .. queue, { '0', tenant })
    end
  elseif changed and sub(name, 1, 7) == 'tenant_' and call('EXISTS', 'closed:' .. subject) == 1 then
    apply('HSET', 'turns:' .. subject, { 'reopening', 1 })
  end
  woken[queue or subject] = true
  send_and_wake()
end)
