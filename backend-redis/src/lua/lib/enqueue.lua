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

-- Keeps the holder of a unique key from starting again. Says whether that has ended it.
---@param holder Job|false
---@param by string
---@param keep number
---@return boolean
local function replace(holder, by, keep)
  if not holder then return false end
  if withdraw(holder) then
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
  local holder, replaced = rules.unique and unique_holder(rules.unique), nil
  if holder and not rules.replace then return holder end
  if holder and replace(find(holder), id, rules.replace) then replaced = holder end

  local job = parse(id, record)
  job.stage, job.stored_stage, job.replaced = 'w', false, replaced
  job.unique, job.windowed = rules.unique, rules.window and true
  job.key, job.limit, job.keep_after_parent = rules.key, rules.limit, rules.keep_after_parent
  add(batch('HSET', 'args', NEW), id, args)
  add(batch('ZADD', 'ids', NEW), '0', id)
  if job.unique then take_unique(job, rules.window) end
  if job.key then add(batch('ZADD', 'index', NEW), '0', key_prefix(job.key) .. id) end
  if rules.parents[1] then
    job.pending = #rules.parents
    add(batch('HSET', 'parents', NEW), id, rules.joined_parents)
    preload(rules.parents)
  end
  local cancelling = cancelling_parent(job, rules.parents)
  if cancelling then
    for _, parent in ipairs(rules.parents) do tie(job, find(parent) --[[@as Job]], ENDED) end
    cancel(job, 'p' .. cancelling, job.keep_after_parent)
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
  local stored = already_stored(ids)
  local unknown = has_parents and unknown_parent(groups, stored)
  if unknown then return { unknown, '' } end

  local collisions = {}
  for _, group in ipairs(groups) do
    local rules = group.rules
    if rules then
      local n, record, due = group.before, new_record(group)
      if are_ticks and rules.window then rules.window = math.max(rules.window - math.max(now - due, 0), 0) end
      for i = group.first, group.last, 2 do
        n = n + 1
        local id, holder = ARGV[i], nil -- luacheck: ignore 311
        if stored[n] then holder = (find(id) or {}).replaced else holder = add_ruled(id, ARGV[i + 1], record, rules) end
        if holder then collisions[#collisions + 1] = id .. holder end
      end
    else
      add_plain(group, stored)
    end
  end
  unblock_and_send()
  return { false, table.concat(collisions) }
end

