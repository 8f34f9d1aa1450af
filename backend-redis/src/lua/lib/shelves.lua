-- Takes jobs off their shelves, in the order of their ranks.

-- The most jobs whose texts are read at a time, and that are claimed ahead at a time.
local STEP = 64

-- Moves a cursor to its shelf's next member, reading a page when it must. The member is kept as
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

---@param a Cursor|Suspect
---@param b Cursor|Suspect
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

-- The first `limit` members of several shelves together, and the cursor that each came from.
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

-- A cursor for each of these shelves of a queue that has jobs.
---@param queue string
---@param shelves string[]
---@return Cursor[]
local function open_cursors(queue, shelves)
  local cursors = {}
  for n, used in ipairs(fetch('lanes:' .. queue, shelves, 'SMISMEMBER')) do
    if used == 1 then
      cursors[#cursors + 1] = { shelf = shelves[n], key = shelf_name(queue, shelves[n]), page = {}, at = 0, taken = 0 }
    end
  end
  return cursors
end

-- Takes the first `passed` of the members that `merge` gave off their shelves.
---@param queue string
---@param cursors Cursor[]
---@param members string[]
---@param sources Cursor[]
---@param passed integer
local function leave_shelves(queue, cursors, members, sources, passed)
  for n = #members, passed + 1, -1 do members[n] = nil end
  local left = { [cursors[1]] = not sources[1] and members or nil }
  for n = 1, sources[1] and passed or 0 do
    local from = left[sources[n]] or {}
    left[sources[n]], from[#from + 1] = from, members[n]
  end
  for cursor, from in pairs(left) do
    remove_first(cursor.key, from, '0')
    unlist_if_empty(queue, cursor.shelf)
  end
end

-- The size of the options and history in the record of an open job. Nothing for any other record.
---@param record string|false
---@return integer? size
---@return boolean? has_deadline Whether it has a time to start by.
local function open_size(record)
  local readable, _, stage, _, _, _, _, label, options, _, history = parts_of(record)
  if not readable or stage ~= 'o' then return nil end
  local has_deadline = string.byte(label, -1) ~= 9 and string.find(label, '\t', 1, true) ~= nil
  -- Optional text follows a marker.
  return math.max(#options - 1, 0) + math.max(#record - history, 0), has_deadline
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

-- Adds these jobs of a queue to `claimed`, until its bytes are used up or one cannot be claimed ahead. Returns
-- how many it passed, which the caller takes off their shelves. Those that are damaged are set aside.
---@param queue string
---@param ids string[]
---@param free number How many of them are for free slots.
---@param shelf_of fun(n: integer): string
---@param claimed Claimed
---@return integer
local function collect(queue, ids, free, shelf_of, claimed)
  local records, passed, started, sizes, timed = fetch('jobs', ids), 0, {}, {}, {}
  local all_ids, all_records, all_args, all_journals = claimed.ids, claimed.records, claimed.args, claimed.journals
  ---@type string|false|nil, string?, integer?, boolean?, boolean?
  local record, tail, size, has_deadline, never_ahead
  local args, journals, offset, at, byte = {}, {}, 0, #all_ids, string.byte
  for n = 1, #ids do
    if records[n] ~= record then
      record = records[n]
      -- Records mostly differ only in their times, so each tail is read once.
      local bytes = record and byte(record, 9) == OPEN and sub(record, NEVER_AHEAD) or ''
      if bytes ~= tail then
        tail = bytes
        if not sizes[tail] then sizes[tail], timed[tail] = open_size(record) end
        size, has_deadline, never_ahead = sizes[tail], timed[tail], byte(tail) == 1
      end
    end
    if claimed.bytes >= claimed.most_bytes or never_ahead and size and n > free then break end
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
      if has_deadline then started[#started + 1] = ids[n] end
    else
      set_aside(ids[n], queue, string.match(shelf_of(n), '^[^\t]*'))
      claimed.has_dropped = true
    end
    passed = n
  end
  apply('ZREM', 'deadlines', started)
  return passed
end

-- Moves up to `limit` jobs from these shelves of a queue to `claimed`, and says how many.
---@param queue string
---@param shelves string[]
---@param limit number
---@param is_ahead boolean
---@param claimed Claimed
---@return integer
local function take(queue, shelves, limit, is_ahead, claimed)
  local cursors = limit > 0 and claimed.bytes < claimed.most_bytes and open_cursors(queue, shelves) or {}
  if #cursors == 0 then return 0 end

  local members, sources = merge(cursors, limit)
  local ids, before = {}, #claimed.ids
  for n = 1, #members do ids[n] = sub(members[n], 9) end
  ---@param n integer
  ---@return string
  local function shelf_of(n) return (sources[n] or cursors[1]).shelf end
  leave_shelves(queue, cursors, members, sources, collect(queue, ids, is_ahead and 0 or limit, shelf_of, claimed))
  return #claimed.ids - before
end

