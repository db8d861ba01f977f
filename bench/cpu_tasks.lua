-- CPU-heavy tasks of different kinds, for against_luajit.lua. Each returns a number that depends on all of its work.
local bit = require("bit")
local ffi = require("ffi")

local tasks = {}

---Repeatable, unlike math.random, which each worker seeds differently.
---@return fun(limit: integer): integer draw From 1 to the limit.
local function new_random()
  local state = 1
  return function(limit)
    state = state * 48271 % 2147483647
    return state % limit + 1
  end
end

---Integrates a damped pendulum by the midpoint method, from many starting angles.
function tasks.float_arithmetic()
  local step, damping, total = 0.001, 0.05, 0
  local function acceleration(angle, speed)
    local square = angle * angle
    local sine = angle * (1 - square / 6 * (1 - square / 20))
    return -9.81 * sine - damping * speed
  end
  for start = 1, 400 do
    local angle, speed = start / 400, 0
    for _ = 1, 10000 do
      local middle_angle = angle + speed * step / 2
      local middle_speed = speed + acceleration(angle, speed) * step / 2
      angle = angle + middle_speed * step
      speed = speed + acceleration(middle_angle, middle_speed) * step
    end
    total = total + math.sqrt(angle * angle + speed * speed)
  end
  return total
end

---CRC-32, without a lookup table, of the bytes of a xorshift generator.
function tasks.bit_operations()
  local band, bxor, lshift, rshift = bit.band, bit.bxor, bit.lshift, bit.rshift
  local state, crc = 1, -1
  for _ = 1, 1.5e6 do
    state = bxor(state, lshift(state, 13))
    state = bxor(state, rshift(state, 17))
    state = bxor(state, lshift(state, 5))
    crc = bxor(crc, band(state, 0xff))
    for _ = 1, 8 do
      local mask = -band(crc, 1)
      crc = bxor(rshift(crc, 1), band(0xedb88320, mask))
    end
  end
  return crc
end

---Counts the ways to pay an amount in coins, without remembering any.
function tasks.recursion()
  local coins = { 1, 2, 5, 10, 20, 50, 100 }
  local function ways(amount, largest)
    if amount == 0 then
      return 1
    end
    if amount < 0 or largest == 0 then
      return 0
    end
    return ways(amount - coins[largest], largest) + ways(amount, largest - 1)
  end
  return ways(250, #coins)
end

---Inserts into an immutable search tree, which copies the path to each new leaf.
function tasks.tree_allocation()
  local function insert(node, key)
    if not node then
      return { key = key }
    elseif key < node.key then
      return { key = node.key, left = insert(node.left, key), right = node.right }
    end
    return { key = node.key, left = node.left, right = insert(node.right, key) }
  end
  local function total_depth(node, depth)
    if not node then
      return 0
    end
    return depth + total_depth(node.left, depth + 1) + total_depth(node.right, depth + 1)
  end
  local random, total = new_random(), 0
  for _ = 1, 10 do
    local root
    for _ = 1, 4000 do
      root = insert(root, random(1e6))
    end
    total = total + total_depth(root, 1)
  end
  return total
end

---Renders invoices as HTML tables.
function tasks.string_building()
  local products = { "bolt", "washer", "hinge", "bracket", "spring" }
  local random, total = new_random(), 0
  for invoice = 1, 1500 do
    local lines = { "<table id='invoice-" .. invoice .. "'>" }
    for row = 1, 100 do
      local name = products[random(#products)]
      local title = name:sub(1, 1):upper() .. name:sub(2)
      local price = ("%.2f"):format(random(10000) / 100)
      lines[#lines + 1] = "<tr><td>" .. row .. "</td><td>" .. title .. "</td><td>" .. price .. "</td></tr>"
    end
    lines[#lines + 1] = "</table>"
    local page = table.concat(lines, "\n")
    total = total + #page + page:byte(random(#page))
  end
  return total
end

---Ranks records by two fields with table.sort.
function tasks.sorting()
  local function by_rank(one, other)
    if one.score ~= other.score then
      return one.score > other.score
    end
    return one.id < other.id
  end
  local random, total = new_random(), 0
  for _ = 1, 10 do
    local players = {}
    for id = 1, 8000 do
      players[id] = { id = id, score = random(1000) }
    end
    table.sort(players, by_rank)
    for rank, player in ipairs(players) do
      total = total + rank * player.id
    end
  end
  return total
end

---Counts visits by user, and removes the rare users from time to time.
function tasks.hash_tables()
  local random, users, visits, removed = new_random(), {}, {}, 0
  for index = 1, 20000 do
    users[index] = "user:" .. index
  end
  for _ = 1, 40 do
    for _ = 1, 20000 do
      local user = users[random(#users)]
      visits[user] = (visits[user] or 0) + 1
    end
    for user, count in pairs(visits) do
      if count < 3 then
        visits[user] = nil
        removed = removed + count
      else
        visits[user] = count - 2
      end
    end
  end
  return removed
end

---@class bench.Vector
---@field x number
---@field y number
local Vector = {}
Vector.__index = Vector

function Vector.new(x, y)
  return setmetatable({ x = x, y = y }, Vector)
end

function Vector:plus(other)
  return Vector.new(self.x + other.x, self.y + other.y)
end

function Vector:times(factor)
  return Vector.new(self.x * factor, self.y * factor)
end

function Vector:length()
  return math.sqrt(self.x * self.x + self.y * self.y)
end

---Steers particles towards a goal. The compiler can remove the allocation of the intermediate vectors.
function tasks.vector_methods()
  local goal, particles, total = Vector.new(500, 300), {}, 0
  for index = 1, 1000 do
    particles[index] = { position = Vector.new(index, -index), velocity = Vector.new(0, 1) }
  end
  for _ = 1, 600 do
    for _, particle in ipairs(particles) do
      local offset = goal:plus(particle.position:times(-1))
      local pull = offset:times(1 / (1 + offset:length()))
      particle.velocity = particle.velocity:times(0.99):plus(pull)
      particle.position = particle.position:plus(particle.velocity:times(1 / 60))
    end
  end
  for _, particle in ipairs(particles) do
    total = total + particle.position:length()
  end
  return total
end

---Blurs a grey image many times.
function tasks.ffi_arrays()
  local size, random, total = 512, new_random(), 0
  local image, blurred = ffi.new("uint8_t[?]", size * size), ffi.new("uint8_t[?]", size * size)
  for index = 0, size * size - 1 do
    image[index] = random(255)
  end
  for _ = 1, 100 do
    for y = 1, size - 2 do
      for x = 1, size - 2 do
        local index = y * size + x
        local across = image[index - 1] + image[index + 1]
        local down = image[index - size] + image[index + size]
        blurred[index] = (4 * image[index] + across + down) / 8
      end
    end
    image, blurred = blurred, image
  end
  for index = 0, size * size - 1 do
    total = total + image[index]
  end
  return total
end

---Passes readings through a pipeline of generators.
function tasks.coroutines()
  local function readings(count)
    local random = new_random()
    return coroutine.wrap(function()
      for _ = 1, count do
        coroutine.yield(random(1000))
      end
    end)
  end
  local function smoothed(source)
    return coroutine.wrap(function()
      local average = 0
      for value in source do
        average = 0.9 * average + 0.1 * value
        coroutine.yield(average)
      end
    end)
  end
  local total = 0
  for value in smoothed(readings(1e6)) do
    total = total + value
  end
  return total
end

return tasks
