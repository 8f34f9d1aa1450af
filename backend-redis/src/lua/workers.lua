-- ARGV: a cursor. Returns the next, and for some of the live workers: its id, name, lease, queues, kinds and
-- details; when it joined and when its lease was renewed; its phase; how many jobs it holds; its
-- requests. What is missing or damaged is empty or 0.
local page, rows = call('ZSCAN', 'leases', ARGV[1], 'COUNT', 100), {}
for i = 1, #page[2], 2 do
  local worker, ends = page[2][i], whole(page[2][i + 1], 0) or 0
  local name, lease, queues, kinds, details, joined, phase = unpack(call('HMGET',
    'worker:' .. worker, 'name', 'lease', 'queues', 'kinds', 'details', 'joined', 'phase'))
  lease = whole(lease, 0) or 0
  rows[#rows + 1] = {
    worker, name or '', lease, queues or '', kinds or '', details or '', whole(joined, 0) or 0,
    math.min(ends - lease, now), whole(phase, 0, 255) or 0, call('HLEN', 'held:' .. worker), requests_of(worker),
  }
end
return { page[1], rows }
