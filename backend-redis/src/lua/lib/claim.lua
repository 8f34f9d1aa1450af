-- Takes jobs out of their lanes.

-- How many scheduled jobs an exchange makes ready: in one queue, and in all.
local PROMOTE_LIMIT, promotions = 1000, 4000
-- The most jobs whose texts are read at a time, and that are claimed ahead at a time.
local STEP = 64

-- Makes a queue's earliest due jobs ready, and says whether those were all that are due.
---@param queue string
---@return boolean
local function promote(queue)
  local name, limit = 'scheduled:' .. queue, math.min(PROMOTE_LIMIT, promotions)
  local due, scores = due_members(name, now, limit + 1)
  if not due[1] then return true end
  local all = #due <= limit
  due[limit + 1], promotions = nil, promotions - math.min(#due, limit)
  for _, member in ipairs(due) do
    local values, order = destination(queue, sub(member, 25), now)
    add(values, order, sub(member, 1, 24))
  end
  send_batches()
  remove_first(name, due, scores)
  return all
end

-- Moves a cursor to its lane's next member, reading a page when it must. The member is kept as
-- numbers because Lua compares strings by the server's locale.
---@param cursor Cursor
---@param page_size integer
local function advance(cursor, page_size)
  cursor.at = cursor.at + 1
  if cursor.at > #cursor.page then
    cursor.page = call('ZRANGE', cursor.key, cursor.taken, cursor.taken + page_size - 1)
    cursor.at = 1
  end
  cursor.member = cursor.page[cursor.at]
  local member = cursor.member
  if member then
    -- One that is damaged goes first, to be dropped.
    if #member ~= 24 then member = string.rep('\0', 24) end
    cursor[1], cursor[2], cursor[3], cursor[4] = unpack_bytes('>I6I6I6I6', member)
  end
end

---@param a Cursor
---@param b Cursor
---@return boolean
local function precedes(a, b)
  if not a.member or not b.member then return a.member ~= nil end
  for i = 1, 4 do
    if a[i] ~= b[i] then return a[i] < b[i] end
  end
  return false
end

-- Moves a cursor down a binary heap, until it precedes those below it.
---@param heap Cursor[]
---@param at integer
local function sink(heap, at)
  while true do
    local first = at
    for child = 2 * at, math.min(2 * at + 1, #heap) do
      if precedes(heap[child], heap[first]) then first = child end
    end
    if first == at then return end
    heap[at], heap[first], at = heap[first], heap[at], first
  end
end

-- The first `limit` members of several lanes together, and the cursor that each came from.
---@param cursors Cursor[]
---@param limit number
---@return string[] members
---@return Cursor[] sources
local function merge(cursors, limit)
  if #cursors == 1 then return call('ZRANGE', cursors[1].key, '0', digits(limit - 1)), {} end
  local members, sources, page_size = {}, {}, math.ceil(limit / #cursors) + 1
  for at = #cursors, 1, -1 do
    advance(cursors[at], page_size)
    sink(cursors, at)
  end
  for n = 1, limit do
    local best = cursors[1]
    if not best.member then break end
    members[n], sources[n], best.taken = best.member, best, best.taken + 1
    advance(best, page_size)
    sink(cursors, 1)
  end
  return members, sources
end

-- A cursor for each of these lanes of a queue that has jobs.
---@param queue string
---@param lanes string[]
---@return Cursor[]
local function open_cursors(queue, lanes)
  local cursors = {}
  for n, used in ipairs(fetch('lanes:' .. queue, lanes, 'SMISMEMBER')) do
    if used == 1 then
      cursors[#cursors + 1] = { lane = lanes[n], key = lane_name(queue, lanes[n]), page = {}, at = 0, taken = 0 }
    end
  end
  return cursors
end

-- Takes the first `passed` of the members that `merge` gave out of their lanes.
---@param queue string
---@param cursors Cursor[]
---@param members string[]
---@param sources Cursor[]
---@param passed integer
local function leave_lanes(queue, cursors, members, sources, passed)
  for n = #members, passed + 1, -1 do members[n] = nil end
  local left = { [cursors[1]] = not sources[1] and members or nil }
  for n = 1, sources[1] and passed or 0 do
    local from = left[sources[n]] or {}
    left[sources[n]], from[#from + 1] = from, members[n]
  end
  for cursor, from in pairs(left) do
    remove_first(cursor.key, from, '0')
    close_if_empty(queue, cursor.lane)
  end
end

-- The size of the options and history in the record of an open job. Nothing for any other record.
---@param record string|false
---@return integer?
local function open_size(record)
  local readable, _, stage, _, _, _, _, _, options, _, history = parts_of(record)
  -- Optional text follows a marker.
  return readable and stage == 'o' and math.max(#options - 1, 0) + math.max(#record - history, 0) or nil
end

-- Reads the arguments and journals of the next few jobs. A job's size is not known until it is read,
-- so this reads about as many as would fit if they were like those before.
---@param ids string[]
---@param first integer
---@param claimed Claimed
---@return Fetched args
---@return (Fetched|false)[] journals
local function read_texts(ids, first, claimed)
  local jobs = #claimed.ids
  local step = jobs == 0 and 8 or math.ceil((claimed.most_bytes - claimed.bytes) * jobs / (claimed.bytes + 1))
  local some = { unpack(ids, first, math.min(first + math.min(step, STEP) - 1, #ids)) }
  return fetch('args', some), read_journals(some)
end

-- Moves up to `limit` jobs from these lanes of a queue to `claimed`.
---@param queue string
---@param lanes string[]
---@param limit number
---@param is_ahead boolean
---@param claimed Claimed
---@return integer jobs
---@return boolean barred Whether it stopped early, as at a job that is never claimed ahead.
local function take(queue, lanes, limit, is_ahead, claimed)
  local cursors = limit > 0 and claimed.bytes < claimed.most_bytes and open_cursors(queue, lanes) or {}
  if #cursors == 0 then return 0, false end

  local members, sources = merge(cursors, limit)
  local ids = {}
  for n = 1, #members do ids[n] = sub(members[n], 9) end
  local records, before, passed = fetch('jobs', ids), #claimed.ids, 0
  local all_ids, all_records, all_args, all_journals = claimed.ids, claimed.records, claimed.args, claimed.journals
  ---@type string|false|nil, integer?, boolean?
  local record, size, never_ahead
  local args, journals, offset, at = {}, {}, 0, before
  for n = 1, #ids do
    if records[n] ~= record then
      record = records[n]
      size, never_ahead = open_size(record), record and string.byte(record, NEVER_AHEAD) == 1
    end
    if claimed.bytes >= claimed.most_bytes or is_ahead and size and never_ahead then break end
    if size and #ids[n] == 16 then
      if args[n - offset] == nil then offset, args, journals = n - 1, read_texts(ids, n, claimed) end
      local text, journal = args[n - offset], journals[n - offset]
      at = at + 1
      all_ids[at], all_records[at], all_args[at] = ids[n], record, text
      claimed.bytes = claimed.bytes + size + #(text or '')
      if journal then
        for other = #all_journals + 1, at - 1 do all_journals[other] = false end
        all_journals[at] = journal
        for _, entry in ipairs(journal) do claimed.bytes = claimed.bytes + #(entry or '') end
      end
    else
      set_aside(ids[n], queue, string.match((sources[n] or cursors[1]).lane, '^[^\t]*'))
      claimed.has_dropped = true
    end
    passed = n
  end
  leave_lanes(queue, cursors, members, sources, passed)
  return at - before, passed < #ids
end

-- Adds the jobs taken for `wants` to `claimed`, in order, and to what a worker holds.
---@param wants Want[]
---@param kinds string[]
---@param take_suspect boolean
---@param held string
---@param hold string
---@param claimed Claimed
local function claim(wants, kinds, take_suspect, held, hold, claimed)
  local suspects, ids = {}, claimed.ids
  for n, kind in ipairs(take_suspect and kinds or {}) do suspects[n] = kind .. SUSPECT end
  for _, want in ipairs(wants) do
    local queue, before, limit, ahead = want.queue, #ids, 0, 0
    -- A job that is due and not yet in its lane may have the highest priority.
    if promote(queue) then limit, ahead = room(want) end
    -- Asking for each of many kinds costs more than this.
    if #kinds > STEP and call('EXISTS', 'lanes:' .. queue) == 0 then limit, ahead = 0, 0 end
    if take_suspect then
      local jobs, barred = take(queue, suspects, math.min(limit + ahead, 1), limit == 0, claimed)
      take_suspect = jobs == 0
      if limit > 0 then limit = limit - jobs else ahead = barred and 0 or ahead - jobs end
    end
    local more = take(queue, kinds, limit, false, claimed) == limit
    while more and ahead > 0 do
      local step = math.min(ahead, STEP)
      more, ahead = take(queue, kinds, step, true, claimed) == step, ahead - step
    end
    count_claims(queue, #ids - before)
    local holds, value = {}, hold .. queue
    for n = 1, #ids - before do holds[2 * n - 1], holds[2 * n] = ids[before + n], value end
    apply('HSET', held, holds, NEW)
  end
end

