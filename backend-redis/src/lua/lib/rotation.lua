-- Works out whose jobs come next. It writes no lane: turns.lua does, for the jobs that were claimed.
--
-- The lane with the highest priority, and then the lowest turn, goes first. A source gives the lanes of one
-- shelf in that order. When a tenant first comes up at a priority it gets a seat, which joins its lanes of
-- the worker's kinds. After each job the seat's turn moves on, and it waits in a ring for the next.

-- With this many seats in the ring, further tenants are left for a later claim, unless one of them is new. So a
-- large claim touches few lanes. The seats' lead is a debt, since `present` does not pass those left out.
local CROWD = 100
-- Among more than a crowd, the largest claim has this many seats, and each takes a stint of jobs in a row.
-- One tenant may gain two stints on another, and the contract allows it a tenth of that claim.
local FEW = 20

-- How many more closed or empty lanes this script may meet, how many more kinds it may look up for seats, and
-- how many more lanes may join those.
local dead_ends, lookups, joins = 2000, 100000, 10000

-- Returns nothing if these kinds have no open lane of a named tenant. The functions are defined in here, so
-- that a claim of plain jobs does not pay for them.
---@param queue string
---@param kinds string[]
---@param total number The most jobs that will be asked for.
---@return Rotation?
local function start_rotation(queue, kinds, total)
  local turns, END = 'turns:' .. queue, string.rep('\255', 23)
  ---@type string[], Source[], Source[]
  local shelves, named_sources, plain_sources = {}, {}, {}
  for n, kind in ipairs(kinds) do shelves[n], shelves[#kinds + n] = kind .. TENANTS, kind end
  for n, used in ipairs(fetch('lanes:' .. queue, shelves, 'SMISMEMBER')) do
    local sources, shelf = n <= #kinds and named_sources or plain_sources, shelves[n]
    if used == 1 then
      local kind = kinds[(n - 1) % #kinds + 1]
      sources[#sources + 1] = { kind = kind, shelf = shelf, key = shelf_name(queue, shelf), page = {}, at = 0 }
    end
  end

  -- The marks of each priority, as they are stored. Seats come up one priority after the other, so `present`
  -- is that of the latest, whose marks are `current`.
  ---@type table<string, Marks>, Marks?, number
  local marks, current, present = {}, nil, 0
  local page_size, contenders = math.ceil(math.min(total, CROWD) / math.max(#named_sources, 1)) + 1, 0
  ---@type Rotation
  local rotation = { seats = {}, rooms = {}, given = {} }
  local rooms = rotation.rooms

  -- Gives a source the priority of its next lane.
  ---@param source Source
  ---@param priority string
  local function set_priority(source, priority)
    marks[priority] = marks[priority] or lanes.marks(queue, priority, source.kind)
    source.priority, source.level, source.marks = priority, unpack_bytes('>I2', priority), marks[priority]
  end

  -- Moves a source to its next lane. One that has no more has no `level`, which is its priority as a number.
  ---@param source Source
  local function advance_named(source)
    local at = #source.kind + 2
    if source.at == #source.page and (source.at == 0 or source.at == page_size) then
      local from, subjects = source.entry and '(' .. source.entry or '[' .. source.kind .. '\t', {}
      local to = '(' .. source.kind .. '\n'
      source.page, source.at = call('ZRANGE', 'open:' .. queue, from, to, 'BYLEX', 'LIMIT', '0', digits(page_size)), 0
      for n, entry in ipairs(source.page) do subjects[n] = queue .. '\t' .. sub(entry, at + 10) end
      preload_settings(subjects)
      source.subjects = subjects
    end
    source.at = source.at + 1
    local entry = source.page[source.at]
    source.entry = entry
    if not entry then
      source.level = nil
      return
    end
    -- An entry that is cut short stands for a lane with no jobs.
    if #entry < at + 10 then entry = source.kind .. '\t' .. string.rep('\0', 11) end
    local priority, turn = unpack_bytes('>c2d', entry, at)
    if priority ~= source.priority then set_priority(source, priority) end
    source.tenant, source.turn = sub(entry, at + 10), whole(turn, 0, 2 ^ 80) or 0
  end

  -- The same for the jobs with no tenant. Such a lane gets its first turn here.
  ---@param source Source
  local function advance_plain(source)
    local from = source.priority and '(' .. source.priority .. END or '-'
    local first = call('ZRANGE', source.key, from, '+', 'BYLEX', 'LIMIT', '0', '1')[1]
    source.level = nil
    -- Only damage leaves a member of another length.
    while first and #first ~= 24 and dead_ends > 0 do
      first, dead_ends = call('ZRANGE', source.key, '(' .. first, '+', 'BYLEX', 'LIMIT', '0', '1')[1], dead_ends - 1
    end
    if not first or #first ~= 24 then return end
    set_priority(source, sub(first, 1, 2))
    local lane = '\t' .. source.priority .. source.kind
    local turn = lanes.read_turn(call('HGET', turns, lane))
    source.tenant, source.turn = '', turn or source.marks.present + lanes.stride(queue .. '\t', source.marks.present)
    if not turn then rotation.given[lane] = source.turn end
  end

  ---@param a Source?
  ---@param b Source|Seat|nil
  ---@return boolean?
  local function goes_first(a, b)
    return a and (not b or a.level < b.level or a.level == b.level and a.turn <= b.turn)
  end

  ---@param sources Source[]
  ---@return Source?
  local function first_of(sources)
    local first
    for n = 1, #sources do
      local source = sources[n]
      if source.level and not (first and goes_first(first, source)) then first = source end
    end
    return first
  end

  for _, source in ipairs(named_sources) do
    advance_named(source)
    contenders = contenders + #source.page
  end
  if contenders == 0 then return nil end

  -- The lead that the contract allows goes by the largest claim so far. So a smaller claim may seat fewer tenants,
  -- and give each what that one did. This needs more than a crowd of tenants that are known to be open.
  ---@param source Source
  local function fit_crowd(source)
    local last, defaults = source.page[CROWD + 1], settings(queue)
    if not last or sub(last, #source.kind + 2, #source.kind + 3) ~= source.priority then return end
    if defaults.tenant_concurrency or defaults.tenant_jobs then return end
    for _, subject in ipairs(source.subjects) do
      if next(settings(subject)) then return end
    end
    -- The claims of workers of other kinds do not count.
    local field, names = 'largest' .. source.priority, table.concat(kinds, '\t')
    local stored = call('HGET', turns, field) or ''
    local jobs = sub(stored, 9) == names and math.min(lanes.read_turn(sub(stored, 1, 8)) or 0, 1000) or 0
    rotation.largest = { field = field, priority = source.priority or '', jobs = jobs, kinds = names }
    local stint = math.max(math.floor(jobs / FEW), 1)
    source.marks.stint, source.marks.crowd = stint, math.min(math.ceil(total / stint), CROWD)
  end
  fit_crowd(named_sources[1])
  rooms[''] = plain_sources[1] and tenant_room(queue, '') or 0
  for _, source in ipairs(rooms[''] > 0 and plain_sources or {}) do advance_plain(source) end
  local named, plain = first_of(named_sources), first_of(plain_sources)

  -- Moves a cursor on by some of the jobs that it has read. When it needs more, it reads as many again.
  ---@param cursor LaneCursor
  ---@param jobs integer
  local function advance_jobs(cursor, jobs)
    local members, at = cursor.members --[=[@as string[]]=], cursor.at + jobs
    if at == cursor.asked then
      local from, to = '(' .. members[at], '[' .. cursor.prefix .. END
      local page = call('ZRANGE', cursor.source.key, from, to, 'BYLEX', 'LIMIT', '0', digits(at))
      for n = 1, #page do members[at + n] = page[n] end
      cursor.asked = 2 * at
    end
    local member = members[at + 1]
    cursor.at, cursor.member = at, member
    if member and not cursor.seat.is_single then
      cursor[1], cursor[2], cursor[3], cursor[4] = unpack_bytes('>I6I6I6I4', sub(END .. member, -22))
    end
  end

  -- Adds a lane to a seat.
  ---@param seat Seat
  ---@param source Source
  ---@param turn number
  ---@param entry? string
  local function join(seat, source, turn, entry)
    local tenant, priority = seat.tenant, seat.priority
    seat.is_single, joins = not seat.cursors[1], joins - 1
    seat.cursors[#seat.cursors + 1] = {
      seat = seat, source = source, lane = tenant .. '\t' .. priority .. source.kind, turn = turn, entry = entry,
      prefix = entry and priority .. tenant .. '\t' or priority, at = 0, asked = 0, taken = 0,
      members = nil, member = nil, -- These make room, since a table is slow to grow.
    }
  end

  -- Adds the lanes of the worker's other kinds to a named tenant's seat.
  ---@param seat Seat
  ---@param met Source
  local function join_others(seat, met)
    local names = {}
    for n, source in ipairs(named_sources) do names[n] = seat.tenant .. '\t' .. seat.priority .. source.kind end
    lookups = lookups - #names
    for n, value in ipairs(fetch(turns, names)) do
      local turn = named_sources[n] ~= met and lanes.read_turn(value)
      if turn then join(seat, named_sources[n], turn, lanes.entry(names[n], value --[[@as string]])) end
    end
  end

  -- The priority of each tenant's latest seat.
  ---@type table<string, string>
  local seated = {}

  -- Passes a source's lane, and returns a seat for it if its tenant has no seat yet, and has room and a job.
  ---@param source Source
  ---@return Seat?
  local function admit(source)
    local tenant, priority = source.tenant or '', source.priority or ''
    if source.marks ~= current then current, present = source.marks, source.marks.present end
    ---@type Seat
    local seat = {
      tenant = tenant, priority = priority, level = source.level, turn = source.turn, cursors = {}, jobs = 0,
      taken = 0, stride = lanes.stride(queue .. '\t' .. tenant, present), start = false, is_single = true, stint = 1,
    }
    if tenant == '' then
      for _, other in ipairs(plain_sources) do
        if other.level == seat.level then
          join(seat, other, other.turn)
          advance_plain(other)
        end
      end
      plain = rooms[''] > 0 and first_of(plain_sources) or nil
    else
      local is_seated = seated[tenant] == priority
      seated[tenant] = priority
      join(seat, source, source.turn, source.entry)
      if named_sources[2] and not is_seated then join_others(seat, source) end
      advance_named(source)
      named = first_of(named_sources)
      if is_seated then return nil end
    end
    rotation.seats[#rotation.seats + 1] = seat
    rooms[tenant] = rooms[tenant] or tenant_room(queue, tenant)
    -- While many new lanes wait, each is likely to give one job.
    local is_new = contenders > CROWD and seat.turn <= marks[priority].newest
    -- A stint must not keep a lane waiting that may be new. The marks do not say that of one with no tenant.
    seat.stint = not is_new and not plain and marks[priority].stint or 1
    local share = is_new and 1 or math.ceil(total / math.min(contenders, marks[priority].crowd or CROWD))
    share = math.max(share, seat.stint)
    local cursors, size = seat.cursors, math.ceil(math.min(share, rooms[tenant]) / #seat.cursors) + 1
    for at = rooms[tenant] > 0 and #cursors or 0, 1, -1 do
      local cursor = cursors[at]
      local from, to = '[' .. cursor.prefix, '[' .. cursor.prefix .. END
      cursor.members = call('ZRANGE', cursor.source.key, from, to, 'BYLEX', 'LIMIT', '0', digits(size))
      cursor.asked = size
      advance_jobs(cursor, 0)
      if not seat.is_single then sink(cursors, at) end
    end
    if cursors[1].member then return seat end
    dead_ends = dead_ends - 1
  end

  -- The seats from `head` to `tail` are waiting, in order.
  ---@type Seat[], integer, integer
  local ring, head, tail = {}, 1, 0
  -- The seat that is in the middle of its stint, and how far `present` may go meanwhile.
  ---@type Seat?, number
  local staying, cap = nil, 0

  -- Puts a seat whose turn comes before the last one's into the ring.
  ---@param seat Seat
  local function cut_in(seat)
    local low, high = head, tail
    while low < high do
      local middle = math.floor((low + high) / 2)
      if ring[middle].turn <= seat.turn then low = middle + 1 else high = middle end
    end
    table.insert(ring, low, seat)
  end

  -- The seat that goes next. While no seat leaves the ring, those whose turns are below `bar` may follow it
  -- without another look at the sources, and `present` may go up to `cap`.
  ---@return Seat? seat
  ---@return number bar
  ---@return number cap
  local function next_seat()
    while true do
      ---@type Seat?
      local seat = ring[head]
      local source = named and (tail - head + 1 < (named.marks.crowd or CROWD) or named.turn <= named.marks.newest)
        and named or nil
      if plain and goes_first(plain, source) then source = plain end
      local bar = -1
      if source and goes_first(source, seat) then
        if dead_ends <= 0 or lookups <= 0 or joins <= 0 then break end
        seat = admit(source)
      elseif seat then
        head, bar = head + 1, source and source.level == seat.level and source.turn or math.huge
      else
        return nil, 0, 0
      end
      if seat then return seat, bar, named and named.level == seat.level and named.turn or math.huge end
    end
    rotation.is_behind = true
    return nil, 0, 0
  end

  -- Plans up to `jobs` more jobs, as runs of jobs in a row from one lane.
  ---@param jobs number
  ---@return Plan
  function rotation.plan(jobs)
    local ids, cursors, sizes, presents, planned, run, bar = {}, {}, {}, {}, 0, 0, -1
    while planned < jobs do
      ---@type Seat?
      local seat = ring[head]
      if staying then
        seat, staying = staying, nil
      elseif seat and seat.turn < bar then
        head = head + 1
      else
        seat, bar, cap = next_seat()
      end
      if not seat then break end
      local cursor, room, size = seat.cursors[1], rooms[seat.tenant], 1
      local members, at = cursor.members --[=[@as string[]]=], cursor.at
      if seat.stint > 1 and seat.is_single then size = math.min(seat.stint, room, jobs - planned, #members - at) end
      for n = 1, size do ids[planned + n] = sub(members[at + n], -16) end

      local first = seat.turn > present and seat.turn or present
      local turn = first + size * seat.stride
      -- `present` follows the turns that are taken, but passes no tenant that is waiting.
      local reached, waiting = turn - seat.stride, ring[head]
      if reached > cap then reached = cap end
      if waiting and reached > waiting.turn then reached = waiting.turn end
      if reached > present then present = reached end
      seat.start, seat.turn, rooms[seat.tenant] = seat.start or first, turn, room - size
      planned, run = planned + size, run + 1
      cursors[run], sizes[run], presents[run] = cursor, size, present

      advance_jobs(cursor, size)
      if not seat.is_single then sink(seat.cursors, 1) end
      if not seat.cursors[1].member or room == size then
        bar = -1
      elseif seat.stint > size then
        staying, seat.stint = seat, seat.stint - size
      else
        if head > tail or ring[tail].turn <= turn then ring[tail + 1] = seat else cut_in(seat) end
        seat.stint, tail = 1, tail + 1
      end
    end
    return { ids = ids, cursors = cursors, sizes = sizes, presents = presents }
  end

  return rotation
end

