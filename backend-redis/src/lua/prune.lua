-- ARGV: limit. Returns how many jobs it deleted or passed over, or how many windows if that is more. It
-- returns the limit if more of `lapses` may be due, so that it is called again.
--
-- A job that is pinned moves from `expiry` to the `pinned` set of one dependant, with the grip that it
-- needs as its score. That dependant's end or removal adds it to `unpinning`, from where the parents
-- that it has lost its grip on come back here.
local limit = tonumber(ARGV[1]) --[[@as number]]

-- The fewest remembered ids that it forgets, if there are that many to forget.
local FORGOTTEN = 4000
-- The most subjects of `lapses` that it looks at.
local LAPSES = 1000

local function unpin()
  local room, dependants = limit, call('SRANDMEMBER', 'unpinning', limit)
  preload(dependants)
  for _, dependant in ipairs(dependants) do
    -- Only a damaged member is no id.
    if #dependant == 16 then
      local pinned, expired = own('pinned', dependant), {}
      local ids = call('ZRANGE', pinned, '(' .. grip(find(dependant)), '+inf', 'BYSCORE', 'LIMIT', 0, room)
      preload(ids)
      for n, expires in ipairs(fetch('expiry', ids, 'ZMSCORE')) do
        -- It may have been retried since, and may even have a new time to be kept.
        local job = find(ids[n])
        if job and FINAL[job.stage] and not expires then expired[#expired + 1], expired[#expired + 2] = '0', job.id end
      end
      apply('ZADD', 'expiry', expired, NEW)
      apply('ZREM', pinned, ids)
      room = room - #ids
      if room == 0 then return end
    end
    apply('SREM', 'unpinning', { dependant })
  end
end

-- For an expired job that has links, or did not complete. Says whether it is to be erased, or nothing
-- if the looks ran out.
---@param job Job
---@return boolean?
local function dispose(job)
  -- Only damage puts a job that has not ended here. A record that cannot be read is taken for final.
  if job.stored_stage and not FINAL[job.stage] then return false end
  local dependant = pinned_by(job)
  if dependant == nil then return nil end
  if dependant then apply('ZADD', own('pinned', dependant), { grip_needed(job), job.id }) else forget(job) end
  return not dependant
end

---@return integer
local function prune_jobs()
  local ids, scores = due_members('expiry', now, limit)
  local lengths, unwanted, seen = journal_lengths(ids), {}, {}
  ---@type string|false|nil, boolean?, string, string, number
  local last, is_plain, queue, tenant, created = nil, nil, '', '', 0
  for n, record in ipairs(fetch_for_update('jobs', ids)) do
    if looks <= 0 then break end
    if record ~= last then
      local readable, _, stage, _, _, fixed, name, label, _, links = parts_of(record)
      last, is_plain, queue = record, readable and stage == 'c' and links == '', name
      tenant = is_plain and select(2, read_label(label)) or ''
      created = readable and unpack_bytes('>I6', fixed) or 0
    end
    ---@type string, boolean?
    local id, goes = ids[n], true
    if is_plain then
      -- Most jobs complete and have no links, and need not be parsed.
      count('c', queue, -1)
      if tenant ~= '' then add(batch('ZREM', 'index'), tenants.prefix(tenant) .. id) end
    elseif record and #id == 16 then
      goes = dispose(parse(id, record))
      if goes == nil then break end
    end
    if goes then
      unwanted[#unwanted + 1] = id
      remember(id, created)
      if lengths[n] then remove_journal(id, lengths[n]) end
    end
    seen[n] = id
  end
  erase(unwanted)
  unenrol(unwanted)
  remove_first('expiry', seen, scores)
  send_and_wake()
  return #ids
end

-- Removes what has lapsed of tenants, and the turns of queues that have no named tenant's lane left.
---@return boolean is_full Whether it looked at as many as it may.
local function prune_tenants()
  local subjects = due_members('lapses', now, LAPSES)
  preload_settings(subjects)
  for _, subject in ipairs(subjects) do
    if tenants.parts(subject) then
      review_tenant(subject)
    else
      apply('ZREM', 'lapses', { subject })
      if call('EXISTS', 'open:' .. subject) + call('EXISTS', 'closed:' .. subject) == 0 then
        discard('turns:' .. subject)
        discard('openings:' .. subject)
      end
    end
  end
  return #subjects == LAPSES
end

return atomically(function()
  unpin()
  local is_full = prune_tenants()
  local jobs = prune_jobs()
  remove_first('removed', due_members('removed', now, math.max(limit, FORGOTTEN)))
  local lapsed, ends = due_members('windows', now, limit)
  apply('HDEL', 'unique', lapsed)
  remove_first('windows', lapsed, ends)
  return math.max(jobs, #lapsed, is_full and limit or 0)
end)
