-- Stores new jobs, whatever their rules.

-- The first parent of a new job that is neither stored nor earlier in this call.
---@param groups Group[]
---@param stored Fetched
---@return string?
local function unknown_parent(groups, stored)
  local earlier, n = {}, 0
  for _, group in ipairs(groups) do
    ---@type string[]|false|nil
    local unchecked = group.rules and group.rules.parents
    for i = group.first, group.last, 2 do
      n = n + 1
      if unchecked and not stored[n] then
        for _, id in ipairs(unchecked) do
          if not earlier[id] and not find(id) then return id end
        end
        unchecked = nil
      end
      earlier[ARGV[i]] = stored[n] ~= ''
    end
  end
end

-- What `already_stored` says, with the children that have reported counted as removed.
---@param groups Group[]
---@param ids string[]
---@return Fetched
local function stored_or_reported(groups, ids)
  local stored, reported = already_stored(ids), {}
  for _, group in ipairs(groups) do
    local caller, fields = group.rules and group.rules.caller and find(group.rules.caller), {}
    if caller and caller.mail then
      for i = group.first, group.last, 2 do fields[#fields + 1] = 'r' .. ARGV[i] end
      for n, found in ipairs(fetch(own('mail', caller.id), fields)) do reported[group.before + n] = found and '' end
    end
  end
  if not next(reported) then return stored end
  for n = 1, #ids do reported[n] = stored[n] or reported[n] or false end
  return reported
end

-- Returns a function that gives the record and tenant of a group's next job; their time to start by; and
-- their due time.
---@param group Group
---@return fun(): string, string
---@return number?
---@return number
local function labelled_records(group)
  local how, time, names = unpack(ARGV, group.at + 6, group.at + 8)
  local start_by = how ~= '' and resolve(how, time) or nil
  local record, due = new_record(group)
  local queue, kind, after = unpack_bytes('>Bc0I2c0', record, NEVER_AHEAD + 1)
  local head, tail = sub(record, 1, NEVER_AHEAD + 1 + #queue), sub(record, after)
  local next_tenant, ending = string.gmatch(names, '([^\t]*)\t'), '\t' .. (start_by and digits(start_by) or '')
  return function()
    local tenant = next_tenant()
    if tenant == '' and not start_by then return record, tenant end
    local length = struct.pack('>I2', #kind + 1 + #tenant + #ending)
    return head .. length .. kind .. '\t' .. tenant .. ending .. tail, tenant
  end, start_by, due
end

-- As `add_plain`, for a group of sort 1.
---@param group Group
---@param stored Fetched
local function add_labelled(group, stored)
  local next_record, start_by, due = labelled_records(group)
  local queue, kind = unpack_bytes('>Bc0I2c0', ARGV[group.at + 3], 2)
  local rank, ids, n = struct.pack('>c2I6', ARGV[group.at], due), {}, group.before
  local records, args, index = batch('HSET', 'jobs', NOTED), batch('HSET', 'args', NEW), batch('ZADD', 'index', NEW)
  ---@type string, string, Batch?
  local priority, due_bytes, shelf = sub(rank, 1, 2), sub(rank, 3), nil
  for i = group.first, group.last, 2 do
    n = n + 1
    local id, record, tenant = ARGV[i], next_record()
    if not stored[n] then
      add(records, id, record)
      add(args, id, ARGV[i + 1])
      if tenant == '' or due > now then
        lanes.put(queue, tenant == '' and kind or kind .. TENANTS .. '\t' .. tenant, due, rank .. id)
      else
        -- This is what `lanes.put` does, without taking a place apart for each job.
        shelf = shelf or destination(queue, kind .. TENANTS, due)
        add(shelf, '0', priority .. tenant .. '\t' .. due_bytes .. id)
        lanes.note(queue, tenant .. '\t' .. priority .. kind, true)
      end
      if tenant ~= '' then add(index, '0', tenants.prefix(tenant) .. id) end
      tenants.count('unfinished', queue, tenant, 1)
      ids[#ids + 1], deadlines[id] = id, start_by
    end
  end
  if not ids[1] then return end
  enrol(ids)
  count('o', queue, #ids)
  woken[queue] = true
end

-- Keeps the holder of a unique key from starting again. Says whether that has ended it.
---@param holder Job|false
---@param by string
---@param keep number
---@return boolean
local function replace(holder, by, keep)
  if not holder then return false end
  if places.withdraw(holder) then
    cancel(holder, 'u' .. by, keep)
    unblock()
    return true
  end
  if holder.stage == 'o' then
    holder.cause, holder.keep_after_cancel = (is_requested(holder) and 'r' or 'u') .. by, keep
    mark_dirty(holder)
  end
  return false
end

-- Stores one job that has rules. Returns the holder that it replaced, or was left out for.
---@param id string
---@param args string
---@param record string
---@param rules Rules
---@return string?
local function add_ruled(id, args, record, rules)
  ---@type string|false|nil, string?
  local holder, replaced = rules.unique and uniques.holder(rules.unique), nil
  if holder and not rules.replace then
    if rules.caller then reports.deliver(rules.caller, rules.report_name, id .. 'xu' .. holder, '') end
    return holder
  end
  if holder and replace(find(holder), id, rules.replace) then replaced = holder end

  local job = parse(id, record)
  job.stage, job.stored_stage, job.replaced = 'w', false, replaced
  if rules.max_wait then
    local old = replaced and find(replaced)
    job.latest = math.min(resolve('after', rules.max_wait), old and old.history == '' and old.latest or LATEST)
    if job.latest < unpack_bytes('>I6', job.rank, 3) then set_due(job, job.latest) end
  end
  job.unique, job.windowed = rules.unique, rules.window and true
  job.key, job.limit, job.keep_after_parent = rules.key, rules.limit, rules.keep_after_parent
  add(batch('HSET', 'args', NEW), id, args)
  add(batch('ZADD', 'ids', NEW), '0', id)
  if job.unique then uniques.take(job, rules.window) end
  if job.key then add(batch('ZADD', 'index', NEW), '0', key_prefix(job.key) .. id) end
  if job.tenant ~= '' then add(batch('ZADD', 'index', NEW), '0', tenants.prefix(job.tenant) .. id) end
  if rules.parents[1] then
    job.pending = #rules.parents
    add(batch('HSET', 'parents', NEW), id, rules.joined_parents)
    preload(rules.parents)
  end
  if rules.follow_up then
    job.has_follow_up = true
    add(batch('HSET', 'follow_ups', NEW), id, rules.follow_up)
  end
  job.caller, job.report_name, job.keep_after_caller = rules.caller, rules.report_name, rules.keep_after_caller
  local caller = job.caller and find(job.caller)
  local is_unwanted = job.keep_after_caller and (not caller or FINAL[caller.stage])
  if caller and not is_unwanted then reports.tie(job, caller) end
  local cancelling = is_unwanted and job.caller or cancelling_parent(job, rules.parents)
  if cancelling then
    for _, parent in ipairs(rules.parents) do tie(job, find(parent) --[[@as Job]], ENDED) end
    local keep = is_unwanted and job.keep_after_caller or job.keep_after_parent
    cancel(job, (is_unwanted and 'a' or 'p') .. cancelling, keep --[[@as number]])
  else
    admit(job, rules.parents)
  end
  return replaced
end

-- Stores the groups from ARGV[at] on. Returns an unknown parent, in which case nothing was written,
-- and the collisions, each as the job's id and the holder's, joined.
---@param at integer
---@param are_ticks? boolean Whether each job's window begins when the job was due.
---@return [string|false, string]
local function enqueue(at, are_ticks)
  local groups, ids, has_parents = read_groups(at)
  local stored = stored_or_reported(groups, ids)
  local unknown = has_parents and unknown_parent(groups, stored)
  if unknown then return { unknown, '' } end

  local collisions, unique_keys = {}, {}
  for _, group in ipairs(groups) do unique_keys[#unique_keys + 1] = group.rules and group.rules.unique or nil end
  if unique_keys[1] then uniques.preload(unique_keys) end
  for _, group in ipairs(groups) do
    local rules = group.rules
    if rules then
      local n, next_record, _, due = group.before, labelled_records(group)
      if are_ticks and rules.window then rules.window = math.max(rules.window - math.max(now - due, 0), 0) end
      for i = group.first, group.last, 2 do
        n = n + 1
        local id, record, holder = ARGV[i], next_record(), nil -- luacheck: ignore 311
        if stored[n] then holder = (find(id) or {}).replaced else holder = add_ruled(id, ARGV[i + 1], record, rules) end
        if holder then collisions[#collisions + 1] = id .. holder end
      end
    elseif ARGV[group.at + 5] == '1' then
      add_labelled(group, stored)
    else
      add_plain(group, stored)
    end
  end
  unblock_and_send()
  return { false, table.concat(collisions) }
end

