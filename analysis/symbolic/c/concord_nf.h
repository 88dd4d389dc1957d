/* State for network functions, with cost contracts. Compile concord_nf.c with the program.
 *
 * Each macro defines a structure with its storage, ready to use. None allocates, and none is safe to share
 * between threads. Keys are not salted, so an attacker can fill a chain: adding to it then fails. */
#ifndef CONCORD_NF_H
#define CONCORD_NF_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* The most keys in one bucket. */
    CONCORD_MAX_CHAIN = 16,
    /* The most flows that one call expires. */
    CONCORD_MAX_EXPIRED = 8,
};

typedef struct {
    uint64_t low, high;
} concord_key;

/* The fields of these structures are private. Entries are numbered from 1, and entry 0 stands for none. */
typedef struct {
    concord_key key;
    uint64_t value;
    uint32_t *link; /* what leads to this entry, or null if it is free */
    uint32_t next;
    uint32_t older, newer;
} concord_entry;

typedef struct {
    uint32_t *buckets;
    concord_entry *entries;
    uint32_t capacity, used, free;
} concord_map;

typedef struct {
    concord_map map;
} concord_flows;

typedef struct {
    uint32_t child, value;
    uint8_t rank; /* the prefix's length plus one, or 0 for none */
} concord_lpm_slot;

typedef struct {
    concord_lpm_slot (*nodes)[256];
    uint32_t capacity, used;
} concord_lpm;

#define CONCORD_STORAGE_(name, capacity)       \
    static uint32_t name##_buckets_[capacity]; \
    static concord_entry name##_entries_[(capacity) + 1]

/* A map of up to `capacity` keys. */
#define CONCORD_MAP(name, capacity)   \
    CONCORD_STORAGE_(name, capacity); \
    concord_map name = {name##_buckets_, name##_entries_, capacity, 0, 0}

bool concord_map_get(const concord_map *map, concord_key key, uint64_t *value);
/* False if the key is new, and the map or its bucket is full. */
bool concord_map_put(concord_map *map, concord_key key, uint64_t value);
bool concord_map_erase(concord_map *map, concord_key key);
/* How many other keys a search for this one passes: the variable of the contracts. */
unsigned concord_map_collisions(const concord_map *map, concord_key key);

/* A table of up to `capacity` flows, numbered from 1, that expire when they are not used. Time is in any unit,
 * and must not go back. */
#define CONCORD_FLOWS(name, capacity) \
    CONCORD_STORAGE_(name, capacity); \
    concord_flows name = {{name##_buckets_, name##_entries_, capacity, 0, 0}}

/* The flow's number, or 0. It does not count as a use. */
uint32_t concord_flows_find(const concord_flows *flows, concord_key key);
/* Uses the flow, and adds it first if it is new. Its number, or 0 if the table or its bucket is full. */
uint32_t concord_flows_use(concord_flows *flows, concord_key key, uint64_t now);
/* Uses the flow with that number and gives its key, if there is one. */
bool concord_flows_use_number(concord_flows *flows, uint32_t number, uint64_t now, concord_key *key);
/* Removes the oldest flows that were last used before `before`, and gives how many. */
unsigned concord_flows_expire(concord_flows *flows, uint64_t before);

/* A table of IPv4 prefixes. Each node has 3 KB. The root takes one of `nodes`, and so does each distinct
 * first 8, 16 or 24 bits of the prefixes that are longer than that. */
#define CONCORD_LPM(name, nodes)                       \
    static concord_lpm_slot name##_nodes_[nodes][256]; \
    concord_lpm name = {name##_nodes_, nodes, 1}

/* Addresses are in the host's byte order. False if the nodes have run out, or `length` is over 32. It is for
 * setting up, and has no contract. */
bool concord_lpm_add(concord_lpm *table, uint32_t prefix, unsigned length, uint32_t value);
/* The value of the longest prefix that matches, or 0. */
uint32_t concord_lpm_lookup(const concord_lpm *table, uint32_t address);
/* How many nodes that visits, from 1 to 4: the variable of its contract. */
unsigned concord_lpm_levels(const concord_lpm *table, uint32_t address);

#ifdef __cplusplus
}
#endif
#endif
