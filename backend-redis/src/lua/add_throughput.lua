-- ARGV: the oldest minute to keep; and then a minute, a queue and its three numbers, again and again.
return atomically(function()
  for at = 2, #ARGV, 5 do
    local minute, queue = ARGV[at], ARGV[at + 1]
    local name, fields, sums = 'throughput:' .. minute, { 'c' .. queue, 'f' .. queue, 'i' .. queue }, {}
    for n, old in ipairs(fetch_for_update(name, fields)) do
      sums[2 * n - 1], sums[2 * n] = fields[n], string.format('%.0f', (whole(old, 0) or 0) + ARGV[at + 1 + n])
    end
    apply('ZADD', 'throughput', { minute, minute })
    apply('HSET', name, sums, NOTED)
  end
  local old = call('ZRANGE', 'throughput', '-inf', '(' .. ARGV[1], 'BYSCORE')
  for _, minute in ipairs(old) do discard('throughput:' .. minute) end
  apply('ZREM', 'throughput', old)
end)
