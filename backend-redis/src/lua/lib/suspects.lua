-- Claims a suspect. It takes no turn, so its tenant's settings are read directly.

local suspects = {}
on_first_use(suspects, function()
  -- How many open tenants of one shelf are compared for the earliest suspect.
  local COMPARED = 100
  local END = string.rep('\255', 23)

  -- The earlier of `best` and a shelf's first suspect whose tenant is open. Of each tenant it reads only the
  -- first at each priority.
  ---@param want Want
  ---@param cursor Cursor
  ---@param best? Suspect
  ---@return Suspect?
  local function first_open(want, cursor, best)
    local is_named, from, compared = sub(cursor.shelf, -#TENANTS) == TENANTS, '-', 0
    repeat
      local member = call('ZRANGE', cursor.key, from, '+', 'BYLEX', 'LIMIT', '0', '1')[1]
      if not member then break end
      local tenant = is_named and sub(member, 3, -24) or ''
      local ranked = tenant == '' and member or sub(member, 1, 2) .. sub(member, -22)
      ---@type Suspect
      local suspect = {
        member = member, cursor = cursor, tenant = tenant, id = sub(ranked, 9),
        -- One that is damaged goes first, to be dropped.
        unpack_bytes('>I6I6I6I6', #ranked == 24 and ranked or string.rep('\0', 24)),
      }
      -- A lower priority cannot go first.
      if best and math.floor(best[1] / 2 ^ 32) < math.floor(suspect[1] / 2 ^ 32) then break end
      local jobs, reopens = tenant_room(want.queue, tenant)
      if jobs > 0 then
        best, compared = best and not precedes(suspect, best) and best or suspect, compared + 1
      elseif reopens then
        want.reopens = math.min(reopens, want.reopens or reopens)
      end
      from = '(' .. (tenant == '' and member or sub(member, 1, -23) .. END)
    until not is_named or compared == COMPARED
    return best
  end

  -- Moves the first suspect of these shelves whose tenant is open to `claimed`.
  ---@param want Want
  ---@param cursors Cursor[]
  ---@param free number
  ---@param claimed Claimed
  ---@return integer jobs
  ---@return boolean barred Whether there was one, which could not be claimed ahead.
  function suspects.take(want, cursors, free, claimed)
    ---@type string, integer, Suspect?
    local queue, before, best = want.queue, #claimed.ids, nil
    for _, cursor in ipairs(cursors) do best = first_open(want, cursor, best) end
    if not best then return 0, false end
    local shelf = best.cursor.shelf
    if collect(queue, { best.id }, free, function() return shelf end, claimed) == 0 then return 0, true end
    apply('ZREM', best.cursor.key, { best.member })
    unlist_if_empty(queue, shelf)
    claimed.tenants[before + 1] = best.tenant
    count_claims(want, best.tenant, #claimed.ids - before)
    return #claimed.ids - before, false
  end
end)

