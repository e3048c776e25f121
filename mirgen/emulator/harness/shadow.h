// A record for each piece of memory that a launch touches. A page's pieces are as large as all its
// accesses allow, so a 16-byte access usually meets one record, and untouched pages cost nothing.
#pragma once

template <class Cell>
class Shadow {
public:
    static constexpr size_t PAGE = 4096;

    struct Page {
        Cell* cells;
        int shift;  // A cell stands for 1 << shift bytes.
        uintptr_t address;
        Page* next;
    };

    // Calls `visit(cell)` for each record of some bytes. A new record is all zeros.
    template <class Visit>
    void update(uintptr_t address, size_t size, Visit visit) {
        for (size_t part; size; address += part, size -= part) {
            part = LEAST(size, PAGE - address % PAGE);
            Page* page = find(address);
            const int shift = __builtin_ctzl(address | part | WIDEST);
            if (!page || !page->cells || shift < page->shift) page = refine(address, shift);
            visit_part(*page, address, part, visit);
        }
    }

    // The same, but only for the records that there are.
    template <class Visit>
    void inspect(uintptr_t address, size_t size, Visit visit) {
        for (size_t part; used_ && size; address += part, size -= part) {
            part = LEAST(size, PAGE - address % PAGE);
            Page* page = find(address);
            if (page && page->cells) visit_part(*page, address, part, visit);
        }
    }

    // The pages that have records, newest first.
    const Page* pages() const { return used_; }

    void clear() {
        for (; used_; used_ = used_->next) free(used_->cells);
        for (Table*& slot : slots_) {
            while (Table* table = slot) {
                slot = table->collides;
                free(table);
            }
        }
    }

private:
    static constexpr size_t WIDEST = 16, PAGES = 256, SLOTS = 256;

    struct Table {
        uintptr_t number;
        Table* collides;
        Page pages[PAGES];
    };

    template <class Visit>
    static void visit_part(Page& page, uintptr_t address, size_t size, Visit& visit) {
        Cell* const last = page.cells + ((address % PAGE + size - 1) >> page.shift);
        for (Cell* cell = page.cells + (address % PAGE >> page.shift); cell <= last; ++cell) visit(*cell);
    }

    Page* find(uintptr_t address) {
        const uintptr_t number = address / PAGE / PAGES;
        Table* table = slots_[number % SLOTS];
        while (table && table->number != number) table = table->collides;
        return table ? &table->pages[address / PAGE % PAGES] : nullptr;
    }

    __attribute__((noinline)) Page* refine(uintptr_t address, int shift) {
        if (!find(address)) {
            Table* table = allocate<Table>(1);
            table->number = address / PAGE / PAGES;
            table->collides = slots_[table->number % SLOTS];
            slots_[table->number % SLOTS] = table;
        }
        Page* page = find(address);
        Cell* cells = allocate<Cell>(PAGE >> shift);
        if (page->cells) {
            for (size_t i = 0; i < PAGE >> shift; ++i) cells[i] = page->cells[i >> (page->shift - shift)];
            free(page->cells);
        } else {
            page->address = address / PAGE * PAGE;
            page->next = used_;
            used_ = page;
        }
        page->cells = cells;
        page->shift = shift;
        return page;
    }

    template <class T>
    static T* allocate(size_t count) {
        void* memory = calloc(count, sizeof(T));
        if (!memory) fail(nullptr, NOBODY, "there is no memory for the record of the kernel's accesses");
        return static_cast<T*>(memory);
    }

    Table* slots_[SLOTS] = {};
    Page* used_ = nullptr;
};
