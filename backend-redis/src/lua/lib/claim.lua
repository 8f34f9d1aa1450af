-- Claims jobs for a worker.

-- How many scheduled jobs an exchange makes ready: in one queue, and in all.
local PROMOTE_LIMIT, promotions = 1000, 4000

-- Makes a queue's earliest due jobs ready, and says whether those were all that are due.
---@param queue string
---@return boolean
local function promote(queue)
  local name, limit = 'scheduled:' .. queue, math.min(PROMOTE_LIMIT, promotions)
  local due, scores = due_members(name, now, limit + 1)
  if not due[1] then return true end
  local all = #due <= limit
  due[limit + 1], promotions = nil, promotions - math.min(#due, limit)
  for _, member in ipairs(due) do lanes.put(queue, sub(member, 25), now, sub(member, 1, 24)) end
  send_batches()
  lanes.send()
  remove_first(name, due, scores)
  return all
end

-- Whether a queue's jobs have been taking turns.
---@param want Want
---@return boolean
local function has_turns(want)
  if want.has_turns == nil then want.has_turns = call('EXISTS', 'turns:' .. want.queue) == 1 end
  return want.has_turns
end

-- Moves jobs with no tenant to `claimed`, when no other tenant's jobs are to be had.
---@param want Want
---@param kinds string[]
---@param limit number
---@param ahead number
---@param claimed Claimed
local function take_plain(want, kinds, limit, ahead, claimed)
  local queue, before, allowed = want.queue, #claimed.ids, tenant_room(want.queue, '')
  limit, ahead = math.min(limit, allowed), math.min(ahead, allowed - limit)
  claimed.tenants[before + 1] = ''
  local more = take(queue, kinds, limit, false, claimed) == limit
  while more and ahead > 0 do
    local step = math.min(ahead, STEP)
    more, ahead = take(queue, kinds, step, true, claimed) == step, ahead - step
  end
  count_claims(want, '', #claimed.ids - before)
end

-- Adds the jobs taken for `wants` to `claimed`, in order, and to what a worker holds.
---@param wants Want[]
---@param kinds string[]
---@param wants_suspect boolean
---@param held string
---@param hold string
---@param claimed Claimed
local function claim(wants, kinds, wants_suspect, held, hold, claimed)
  local shelves, ids, owners = {}, claimed.ids, claimed.tenants
  for n, kind in ipairs(wants_suspect and kinds or {}) do
    shelves[2 * n - 1], shelves[2 * n] = kind .. SUSPECT, kind .. SUSPECT .. TENANTS
  end
  for _, want in ipairs(wants) do
    local queue, before, limit, ahead = want.queue, #ids, 0, 0
    -- A job that is due and not yet on its shelf, or whose lane is not yet open, may have the highest priority.
    if promote(queue) then
      if not has_turns(want) or turns.open_lanes(queue) then
        limit, ahead = room(want)
      else
        claimed.is_behind = true
      end
    end
    -- Asking for each of many kinds costs more than this.
    if #kinds > STEP and call('EXISTS', 'lanes:' .. queue) == 0 then limit, ahead = 0, 0 end
    local may_take = wants_suspect and limit + ahead > 0 and claimed.bytes < claimed.most_bytes
    local cursors = may_take and open_cursors(queue, shelves)
    if cursors and cursors[1] then
      local jobs, barred = suspects.take(want, cursors, limit, claimed)
      wants_suspect = jobs == 0
      if limit > 0 then limit = limit - jobs else ahead = barred and 0 or ahead - jobs end
    end
    if limit + ahead > 0 and claimed.bytes < claimed.most_bytes then
      local has_taken = has_turns(want) and turns.take(want, kinds, limit, ahead, claimed)
      if not has_taken then take_plain(want, kinds, limit, ahead, claimed) end
    end
    if #ids > before and settings(queue).jobs then rates.log(queue, settings(queue), #ids - before, now) end
    local holds, plain, value = {}, hold .. queue, nil
    for n = 1, #ids - before do
      local tenant = owners[before + n]
      if tenant then value = tenant == '' and plain or plain .. '\t' .. tenant end
      holds[2 * n - 1], holds[2 * n] = ids[before + n], value
    end
    apply('HSET', held, holds, NEW)
  end
  if next(tenants) then tenants.send() end
end

-- When a queue's first scheduled job is due, a tenant opens or its rate lets a ready job go, if ever.
---@param want Want
---@param kinds string[]
---@return number?
local function next_chance(want, kinds)
  local queue = want.queue
  local set = settings(queue)
  if set.paused then return nil end
  local time = tonumber(call('ZRANGE', 'scheduled:' .. queue, '0', '0', 'WITHSCORES')[2]) or math.huge
  if has_turns(want) then
    time = math.min(time, tonumber(call('ZRANGE', 'openings:' .. queue, '0', '0', 'WITHSCORES')[2]) or time)
  end
  local _, reopens = tenant_room(queue, '')
  time = math.min(time, want.reopens or time, reopens and open_cursors(queue, kinds)[1] and reopens or time)
  if set.jobs then
    local allowed, ends = rates.allows(queue, set)
    if allowed <= 0 and ends and call('EXISTS', 'lanes:' .. queue) == 1 then time = math.min(time, ends) end
  end
  return time < math.huge and time or nil
end

