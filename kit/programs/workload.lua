-- Mixed work for the interpreter: lua workload.lua SEED ROUNDS. It prints a checksum.
local state, rounds = tonumber(arg[1]), tonumber(arg[2])

local function random(limit)
  state = (state * 1103515245 + 12345) % 2147483648
  return (state >> 8) % limit + 1
end

local function count_words()
  local words = {}
  for i = 1, 1500 do
    words[i] = string.char(96 + random(26), 96 + random(6)):rep(random(3))
  end
  local counts, distinct = {}, {}
  for word in table.concat(words, " "):gmatch("%a+") do
    counts[word] = (counts[word] or 0) + 1
  end
  for word in pairs(counts) do distinct[#distinct + 1] = word end
  table.sort(distinct, function(a, b)
    if counts[a] ~= counts[b] then return counts[a] > counts[b] end
    return a < b
  end)
  return #string.format("%s:%d", distinct[1], counts[distinct[1]]) + #distinct
end

local Node = {}
Node.__index = Node

function Node:insert(key)
  local side = key < self.key and "left" or "right"
  if self[side] then return self[side]:insert(key) end
  self[side] = setmetatable({key = key}, Node)
end

function Node:height()
  return 1 + math.max(self.left and self.left:height() or 0, self.right and self.right:height() or 0)
end

local function grow_tree()
  local root = setmetatable({key = 5000}, Node)
  for _ = 1, 1200 do root:insert(random(10000)) end
  return root:height()
end

local function integrate()
  local x, v, steps = random(100) / 50, 0.0, 0
  for _ = 1, 6000 do
    v = v - x * 0.01 / math.sqrt(1 + x * x)
    x = x + v * 0.01
    if x > 0 then steps = steps + 1 end
  end
  return steps
end

local function sieve()
  local limit, composite = 6000 + random(1000), {}
  local primes = coroutine.wrap(function()
    for n = 2, limit do
      if not composite[n] then
        coroutine.yield(n)
        for multiple = n * n, limit, n do composite[multiple] = true end
      end
    end
  end)
  local sum = 0
  for prime in primes do sum = sum + prime end
  return sum
end

local function compile()
  local terms = {}
  for i = 1, 150 do terms[i] = ("if x > %d then x = x - %d end"):format(random(900), random(9)) end
  local source = table.concat(terms, "\n"):gsub("x", "value")
  return load("local value = ...\n" .. source .. "\nreturn value")(random(1000))
end

local checksum = 0
for _ = 1, rounds do
  for _, job in ipairs({count_words, grow_tree, integrate, sieve, compile}) do
    checksum = (checksum * 31 + job()) % 1000000007
  end
end
print(checksum)
