// A record for each piece of memory that a launch touches. A page's pieces are as large as all its
// accesses allow, so a 16-byte access usually meets one record, and untouched pages cost nothing.
#pragma once

#include <cstdlib>

#include "state.h"

template <class Cell>
class Shadow {
public:
    // Calls `visit(cell)` for each record of some bytes. A new record is all zeros.
    template <class Visit>
    void each(uintptr_t address, size_t size, Visit visit) {
        while (size) {
            const size_t offset = address % PAGE, part = size < PAGE - offset ? size : PAGE - offset;
            Page& page = page_of(address);
            const int shift = __builtin_ctzl(offset | part | WIDEST);
            if (!page.cells || shift < page.shift) refine(page, shift);
            for (size_t i = offset >> page.shift; i < (offset + part) >> page.shift; ++i) visit(page.cells[i]);
            address += part;
            size -= part;
        }
    }

    void clear() {
        for (; used_; used_ = used_->next) {
            free(used_->cells);
            used_->cells = nullptr;
        }
        while (tables_) {
            Table* table = tables_;
            tables_ = table->next;
            *table->slot = nullptr;
            free(table);
        }
    }

private:
    static constexpr size_t PAGE = 4096, WIDEST = 16, PAGES = 1024, TABLES = 4096;

    struct Page {
        Cell* cells;
        int shift;
        Page* next;
    };

    // The pages of 4 MiB. Tables whose numbers collide are chained.
    struct Table {
        uintptr_t number;
        Table *collides, *next, **slot;
        Page pages[PAGES];
    };

    Page& page_of(uintptr_t address) {
        const uintptr_t number = address / PAGE / PAGES;
        Table** slot = &slots_[number % TABLES];
        Table* table = *slot;
        while (table && table->number != number) table = table->collides;
        if (!table) {
            table = allocate<Table>(1);
            table->number = number;
            table->collides = *slot;
            table->next = tables_;
            table->slot = slot;
            tables_ = *slot = table;
        }
        return table->pages[address / PAGE % PAGES];
    }

    __attribute__((noinline)) void refine(Page& page, int shift) {
        Cell* cells = allocate<Cell>(PAGE >> shift);
        if (page.cells) {
            for (size_t i = 0; i < PAGE >> shift; ++i) cells[i] = page.cells[i >> (page.shift - shift)];
            free(page.cells);
        } else {
            page.next = used_;
            used_ = &page;
        }
        page.cells = cells;
        page.shift = shift;
    }

    template <class T>
    static T* allocate(size_t count) {
        void* memory = calloc(count, sizeof(T));
        if (!memory) fail(nullptr, NOBODY, "there is no memory for the record of the kernel's accesses");
        return static_cast<T*>(memory);
    }

    Table *slots_[TABLES] = {}, *tables_ = nullptr;
    Page* used_ = nullptr;
};
