-- ARGV: limit; and then 'after' and a name, which may be empty; or 'due', a time, and perhaps the tick and
-- the name to go on after. Returns each schedule's name, timing, template and next tick.

-- Lua compares strings by the server's locale, so this compares bytes.
---@param a string
---@param b string
---@return boolean
local function comes_after(a, b)
  for n = 1, #a do
    local mine, theirs = string.byte(a, n), string.byte(b, n) or -1
    if mine ~= theirs then return mine > theirs end
  end
  return false
end

-- The rank in `ticks` of the first schedule that comes after this one. Very many may share a tick.
---@param tick string
---@param name string
---@return integer
local function rank_after(tick, name)
  local low, high = call('ZCOUNT', 'ticks', '-inf', '(' .. tick), call('ZCOUNT', 'ticks', '-inf', tick)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if comes_after(call('ZRANGE', 'ticks', middle, middle)[1], name) then high = middle else low = middle + 1 end
  end
  return low
end

local found
if ARGV[2] == 'due' then
  local first = ARGV[4] and rank_after(ARGV[4], ARGV[5]) or 0
  local after = math.min(first + ARGV[1], call('ZCOUNT', 'ticks', '-inf', ARGV[3]))
  found = first < after and call('ZRANGE', 'ticks', first, after - 1) or {}
else
  found = call('ZRANGE', 'schedules', '(' .. ARGV[3], '+', 'BYLEX', 'LIMIT', 0, ARGV[1])
end
for n, name in ipairs(found) do
  local texts = fetch('schedule:' .. name, { 'timing', 'template' })
  found[n] = { name, texts[1] or '', texts[2] or '', next_tick(name) }
end
return found
