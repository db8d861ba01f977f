/* A quicksort whose pivot is the median of the first, the middle and the last element. */
#include "exec/lua/stdlib/table_sort.h"

#include "exec/lua/state/stop_flag.h"

enum { TABLE = 1 };

struct sorter {
    lua_State *state;
    stop_flag *stop;
};

/* Both ends are included. */
struct range {
    int first;
    int last;
};

/* Takes places on the stack. Even one comparison can be slow, if the values are long strings. */
static bool is_less(struct sorter sorter, int left, int right) {
    if (*sorter.stop) {
        force_stop_raise(sorter.state);
    }
    return lua_lessthan(sorter.state, left, right);
}

static void push_pair(lua_State *state, int one, int other) {
    lua_rawgeti(state, TABLE, one);
    lua_rawgeti(state, TABLE, other);
}

/* Pops what push_pair has pushed, each into the other's position. */
static void store_swapped(lua_State *state, int one, int other) {
    lua_rawseti(state, TABLE, one);
    lua_rawseti(state, TABLE, other);
}

/* Returns whether the two elements had to be swapped. */
static bool put_in_order(struct sorter sorter, int earlier, int later) {
    push_pair(sorter.state, earlier, later);
    if (is_less(sorter, -1, -2)) {
        store_swapped(sorter.state, earlier, later);
        return true;
    }
    lua_pop(sorter.state, 2);
    return false;
}

/* Steps from `position` towards `end`, past the elements that are on their side of the pivot. Pushes the first one that
 * is not, and returns its position. */
static inline int find_misplaced(struct sorter sorter, int pivot, int position, int step, int end) {
    for (;;) {
        position += step;
        lua_rawgeti(sorter.state, TABLE, position);
        if (!(step > 0 ? is_less(sorter, -1, pivot) : is_less(sorter, pivot, -1))) {
            return position;
        }
        if (step > 0 ? position >= end : position <= end) {
            luaL_error(sorter.state, "invalid order function for sorting");
        }
        lua_pop(sorter.state, 1);
    }
}

/* Returns where the pivot ends up. It waits beside the last element meanwhile. */
static int partition(struct sorter sorter, struct range range, int middle) {
    enum { PIVOT = TABLE + 1 };
    lua_State *state = sorter.state;
    int parked = range.last - 1;
    lua_rawgeti(state, TABLE, middle);
    push_pair(state, middle, parked);
    store_swapped(state, middle, parked);
    int left = range.first;
    int right = parked;
    for (;;) {
        left = find_misplaced(sorter, PIVOT, left, 1, range.last);
        right = find_misplaced(sorter, PIVOT, right, -1, range.first);
        if (right < left) {
            break;
        }
        store_swapped(state, left, right);
    }
    lua_settop(state, TABLE);
    push_pair(state, parked, left);
    store_swapped(state, parked, left);
    return left;
}

static void sort_range(struct sorter sorter, struct range range) {
    while (range.last > range.first) {
        int count = range.last - range.first + 1;
        int middle = range.first + (count - 1) / 2;
        put_in_order(sorter, range.first, range.last);
        if (count > 2 && !put_in_order(sorter, range.first, middle)) {
            put_in_order(sorter, middle, range.last);
        }
        if (count <= 3) {
            return;
        }
        int pivot = partition(sorter, range, middle);
        struct range below = {range.first, pivot - 1};
        struct range above = {pivot + 1, range.last};
        /* Recursion only into the shorter side keeps the C stack shallow. */
        bool is_below_shorter = pivot - range.first < range.last - pivot;
        sort_range(sorter, is_below_shorter ? below : above);
        range = is_below_shorter ? above : below;
    }
}

void table_sort(lua_State *state) {
    lua_settop(state, TABLE);
    sort_range((struct sorter){state, stop_flag_of(state)}, (struct range){1, (int)lua_objlen(state, TABLE)});
}
