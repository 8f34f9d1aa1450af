-- Claims jobs by their tenants' turns, and closes and opens tenants' lanes.

local turns = {}
on_first_use(turns, function()
  -- How many more tenants and lanes this script may open.
  local openings = 2000

  -- Opens the lanes of a queue that are due for it, and says whether those were all.
  ---@param queue string
  ---@return boolean
  function turns.open_lanes(queue)
    local hash, closed, times = 'turns:' .. queue, 'closed:' .. queue, 'openings:' .. queue
    local names, opened = {}, {}
    if call('HEXISTS', hash, 'reopening') == 1 then
      names = call('ZRANGE', closed, '-', '+', 'BYLEX', 'LIMIT', 0, math.max(openings, 0))
      openings = openings - #names
      for _, lane in ipairs(names) do opened[#opened + 1] = lanes.parts(lane) end
      if openings > 0 then apply('HDEL', hash, { 'reopening' }) end
    else
      local due = due_members(times, now, math.max(openings, 1))
      -- Only a clock that has been set back leaves a time so far ahead.
      local too_far = '(' .. digits(now + REVIEW)
      local ahead = call('ZRANGE', times, too_far, '+inf', 'BYSCORE', 'LIMIT', '0', '1000')
      if not due[1] and not ahead[1] then return true end
      for _, tenant in ipairs(ahead) do due[#due + 1] = tenant end
      for _, tenant in ipairs(due) do
        if openings <= 0 then break end
        local own = lanes.under(closed, tenant, openings)
        if #own < openings then opened[#opened + 1] = tenant end
        for _, lane in ipairs(own) do names[#names + 1] = lane end
        openings = openings - math.max(#own, 1)
      end
    end
    local entries, newest = {}, {}
    for n, value in ipairs(fetch(hash, names)) do
      local _, priority, kind = lanes.parts(names[n])
      local turn = priority and lanes.read_turn(value)
      if turn then
        entries[#entries + 1], entries[#entries + 2] = '0', lanes.entry(names[n], value --[[@as string]])
        -- It counts as new, so that no claim leaves it out.
        newest[priority] = math.max(newest[priority] or lanes.marks(queue, priority, kind).newest, turn)
      end
    end
    apply('ZREM', closed, names)
    apply('ZREM', times, opened)
    apply('ZADD', 'open:' .. queue, entries)
    for priority, turn in pairs(newest) do apply('HSET', hash, { 'newest' .. priority, struct.pack('>d', turn) }) end
    return openings > 0
  end

  -- Writes the lanes of a rotation's seats, whose claimed jobs have been counted.
  ---@param queue string
  ---@param rotation Rotation
  ---@param presents table<string, number> By priority.
  local function write_lanes(queue, rotation, presents)
    -- The order of the batches is that of the writes.
    local written, emptied = batch('HSET', 'turns:' .. queue), batch('HDEL', 'turns:' .. queue)
    local leaving, entering = batch('ZREM', 'open:' .. queue), batch('ZADD', 'open:' .. queue)
    for priority, turn in pairs(presents) do add(written, 'present' .. priority, struct.pack('>d', turn)) end
    local largest, claimed = rotation.largest, 0
    for _, seat in ipairs(rotation.seats) do
      if largest and seat.priority == largest.priority then claimed = claimed + seat.jobs end
    end
    if largest and claimed > largest.jobs then
      add(written, largest.field, struct.pack('>d', claimed) .. largest.kinds)
    end
    for lane, turn in pairs(rotation.given) do add(written, lane, struct.pack('>d', turn)) end
    for _, seat in ipairs(rotation.seats) do
      local tenant, jobs, reopens = seat.tenant, 1, nil
      local final = seat.taken > 0 and seat.start + seat.taken * seat.stride
      if tenant ~= '' and rotation.rooms[tenant] == 0 then jobs, reopens = tenant_room(queue, tenant) end
      for _, cursor in ipairs(seat.cursors) do
        local is_empty = cursor.members and not cursor.member and cursor.taken == cursor.at
        if cursor.entry and (is_empty or jobs == 0 or final) then add(leaving, cursor.entry) end
        if is_empty then
          add(emptied, cursor.lane)
        elseif jobs == 0 or final then
          local turn = struct.pack('>d', final or cursor.turn)
          add(written, cursor.lane, turn)
          if jobs == 0 then
            add(batch('ZADD', 'closed:' .. queue), '0', cursor.lane)
            local time = not limits_of(queue, tenant).paused and math.min(reopens or LATEST, now + REVIEW)
            if time then add(batch('ZADD', 'openings:' .. queue), digits(time), tenant) end
          elseif cursor.entry then
            add(entering, '0', cursor.source.kind .. '\t' .. seat.priority .. turn .. tenant)
          end
        end
      end
    end
    if emptied[1] then add(batch('ZADD', 'lapses'), '0', queue) end
    send_batches()
  end

  -- Claims the jobs of a plan as far as `collect` goes, and returns how many it passed.
  ---@param queue string
  ---@param plan Plan
  ---@param free number
  ---@param claimed Claimed
  ---@param presents table<string, number> By priority. They move on with the jobs that are passed.
  ---@return integer
  local function follow(queue, plan, free, claimed, presents)
    local ids, cursors, sizes, at = plan.ids, plan.cursors, plan.sizes, #claimed.ids + 1
    ---@param n integer
    ---@return string
    local function shelf_of(n)
      local run = 1
      while n > sizes[run] do n, run = n - sizes[run], run + 1 end
      return cursors[run].source.shelf
    end
    local passed, done = collect(queue, ids, free, shelf_of, claimed), 0
    for run = 1, #cursors do
      if done == passed then break end
      local cursor, size, present = cursors[run], sizes[run], plan.presents[run]
      local seat = cursor.seat
      if size > passed - done then
        size = passed - done
        present = math.min(present, seat.start + (seat.taken + size - 1) * seat.stride)
      end
      local jobs = size
      if claimed.has_dropped then
        jobs = 0
        for n = done + 1, done + size do
          if claimed.ids[at + jobs] == ids[n] then jobs = jobs + 1 end
        end
      end
      cursor.taken, seat.taken, seat.jobs = cursor.taken + size, seat.taken + size, seat.jobs + jobs
      claimed.tenants[at], presents[seat.priority], at, done = seat.tenant, present, at + jobs, done + size
    end
    return passed
  end

  -- Takes the jobs that were passed off a lane.
  ---@param cursor LaneCursor
  local function leave_lane(cursor)
    local members, key = cursor.members --[=[@as string[]]=], cursor.source.key
    -- A few are not worth a command of their own.
    if cursor.taken > 4 then
      for n = #members, cursor.taken + 1, -1 do members[n] = nil end
      remove_stretch(key, members)
    else
      add_all(batch('ZREM', key, UNSCORED), members, 1, cursor.taken)
    end
  end

  -- Moves the jobs whose turns come first to `claimed`. Those that are cut off take no turn. It does nothing,
  -- and says so, if these kinds have no open lane of a named tenant.
  ---@param want Want
  ---@param kinds string[]
  ---@param limit number
  ---@param ahead number
  ---@param claimed Claimed
  ---@return boolean
  function turns.take(want, kinds, limit, ahead, claimed)
    local rotation = start_rotation(want.queue, kinds, limit + ahead)
    if not rotation then return false end
    -- A few jobs show whether these are claimed ahead at all.
    local queue, first, presents, used = want.queue, math.min(ahead, 8), {}, {}
    local passed = follow(queue, rotation.plan(limit + first), limit, claimed, presents)
    if passed == limit + first and ahead > first then
      follow(queue, rotation.plan(ahead - first), 0, claimed, presents)
    end
    for _, seat in ipairs(rotation.seats) do
      for _, cursor in ipairs(seat.cursors) do
        if cursor.taken > 0 then leave_lane(cursor) end
        used[cursor.source.shelf] = true
      end
      count_claims(want, seat.tenant, seat.jobs)
    end
    send_batches()
    for shelf in pairs(used) do unlist_if_empty(queue, shelf) end
    write_lanes(queue, rotation, presents)
    claimed.is_behind = claimed.is_behind or rotation.is_behind
    return true
  end
end)

