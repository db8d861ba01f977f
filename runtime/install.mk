# make install, make uninstall and make dist. docs/install.md describes the variables.
.PHONY: install install-command install-library install-module install-types uninstall dist absolute-folders

PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
LIBDIR = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include
DATADIR = $(PREFIX)/share
MANDIR = $(DATADIR)/man
COMPLETIONDIR = $(DATADIR)/bash-completion/completions
PKGCONFIGDIR = $(LIBDIR)/pkgconfig
# Under its own prefix, LuaJIT may search a folder of the distribution's choosing.
LUAJIT_MODULEDIR = $(if $(filter $(shell $(PKG_CONFIG) --variable=prefix luajit),$(PREFIX:/=)), \
	$(shell $(PKG_CONFIG) --variable=INSTALL_CMOD luajit))
MODULEDIR = $(or $(strip $(LUAJIT_MODULEDIR)),$(PREFIX)/lib/lua/5.1)
override TYPESDIR = $(DATADIR)/moonq/types
INSTALL ?= install
LDCONFIG ?= $(shell PATH="$$PATH:/sbin:/usr/sbin" command -v ldconfig)

# Outside the loader's built-in folders, moonq.pc makes a program remember where the library is.
LOADER_FOLDERS = /lib /lib64 /usr/lib /usr/lib64 /usr/lib/$(shell $(CC) -print-multiarch 2>/dev/null)
RPATH = $(if $(filter $(LOADER_FOLDERS),$(abspath $(LIBDIR))),0,1)
RPATH_FLAG = -Wl,-rpath,$${libdir}

HEADERS := $(wildcard runtime/include/*.h)
ANNOTATED_LUA := lua/moonq/library.lua $(HOST_LUA)

# fill NAME TEXT: the arguments that make sed replace @NAME@
fill = -e 's|@$(1)@|$(subst |,\|,$(subst &,\&,$(2)))|'

# The loader finds libraries in folders such as /usr/local/lib only through its cache. An install that is staged, or
# that goes to any other folder, has no business with that cache.
define refresh_loader_cache
[ -n "$(DESTDIR)" ] || [ -z "$(LDCONFIG)" ] || \
for folder in $$($(or $(LDCONFIG),true) -N -X -v 2>/dev/null | sed -n 's|^\(/[^:]*\):.*|\1|p'); do \
	if [ "$$folder" -ef "$(LIBDIR)" ]; then \
		$(or $(LDCONFIG),true) || echo "The loader's cache is out of date. Run ldconfig as root." >&2; \
		break; \
	fi; \
done
endef

install: install-command install-library install-module install-types

# A relative folder would end up in moonq.pc, and from there in every program that is built with it.
absolute-folders:
	@for folder in "$(PREFIX)/" "$(BINDIR)" "$(LIBDIR)" "$(INCLUDEDIR)" "$(DATADIR)" "$(MANDIR)" "$(PKGCONFIGDIR)" \
		"$(MODULEDIR)" "$(COMPLETIONDIR)"; do \
		case $$folder in /*) ;; *) echo "Cannot use \"$$folder\": give an absolute path." >&2; exit 1 ;; esac; \
	done

install-command: absolute-folders $(BUILD)/moonq
	@echo "  INSTALL $(DESTDIR)$(BINDIR)/moonq"
	@$(INSTALL) -D -m 755 $(BUILD)/moonq "$(DESTDIR)$(BINDIR)/moonq"
	@$(INSTALL) -D -m 644 docs/moonq.1 "$(DESTDIR)$(MANDIR)/man1/moonq.1"
	@$(INSTALL) -D -m 644 config/moonq.bash "$(DESTDIR)$(COMPLETIONDIR)/moonq"

install-library: absolute-folders $(BUILD)/libmoonq.a $(BUILD)/$(SONAME)
	@echo "  INSTALL $(DESTDIR)$(LIBDIR)/libmoonq.so"
	@$(INSTALL) -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" $(HEADERS)
	@$(INSTALL) -D -m 644 -t "$(DESTDIR)$(LIBDIR)" $(BUILD)/libmoonq.a
	@$(INSTALL) -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(LIBDIR)/libmoonq.so.$(VERSION)"
	@ln -sf libmoonq.so.$(VERSION) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	@ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libmoonq.so"
	@$(INSTALL) -D -m 644 runtime/moonq.pc.in "$(DESTDIR)$(PKGCONFIGDIR)/moonq.pc"
	@sed -i $(foreach name,PREFIX LIBDIR INCLUDEDIR VERSION,$(call fill,$(name),$($(name)))) \
		$(call fill,LIBRARIES,$(strip $(DATA_LIBRARIES))) $(call fill,RPATH,$(if $(filter 1,$(RPATH)),$(RPATH_FLAG))) \
		-e 's|dir=$(PREFIX)/|dir=$${prefix}/|' -e '/^[a-z]*=/s| |\\ |g' "$(DESTDIR)$(PKGCONFIGDIR)/moonq.pc"
	@$(refresh_loader_cache)

install-module: absolute-folders $(BUILD)/moonq.so
	@echo "  INSTALL $(DESTDIR)$(MODULEDIR)/moonq.so"
	@$(INSTALL) -D -m 755 $(BUILD)/moonq.so "$(DESTDIR)$(MODULEDIR)/moonq.so"

# "@meta NAME" tells the language server which `require` gives a file. With "_" none does, so that tasks.lua here is
# never taken for a user's own.
install-types: absolute-folders
	@echo "  INSTALL $(DESTDIR)$(TYPESDIR)"
	@$(INSTALL) -D -m 644 -t "$(DESTDIR)$(TYPESDIR)/definitions" $(wildcard lua/definitions/*.lua)
	@$(INSTALL) -D -m 644 -t "$(DESTDIR)$(TYPESDIR)/moonq" $(ANNOTATED_LUA)
	@cd "$(DESTDIR)$(TYPESDIR)" && \
		sed -i '1s/^---@meta$$/& _/' definitions/*.lua && \
		sed -i '1i ---@meta _' moonq/library.lua && \
		sed -i '1i ---@meta moonq' moonq/host.lua && \
		{ [ ! -f moonq/testing.lua ] || sed -i '1i ---@meta moonq.testing' moonq/testing.lua; }

# Folders that other software shares, such as bin/, stay even when they are empty.
uninstall: absolute-folders
	@rm -f "$(DESTDIR)$(BINDIR)/moonq" "$(DESTDIR)$(MANDIR)/man1/moonq.1" "$(DESTDIR)$(MODULEDIR)/moonq.so" \
		"$(DESTDIR)$(COMPLETIONDIR)/moonq" \
		"$(DESTDIR)$(PKGCONFIGDIR)/moonq.pc" $(foreach name,$(notdir $(HEADERS)),"$(DESTDIR)$(INCLUDEDIR)/$(name)") \
		$(foreach name,libmoonq.a libmoonq.so $(SONAME),"$(DESTDIR)$(LIBDIR)/$(name)") "$(DESTDIR)$(LIBDIR)/$(SONAME)".*
	@rm -rf "$(DESTDIR)$(TYPESDIR)"
	@[ ! -d "$(DESTDIR)$(DATADIR)/moonq" ] || rmdir --ignore-fail-on-non-empty "$(DESTDIR)$(DATADIR)/moonq"
	@$(refresh_loader_cache)

# The files are named here, not asked of git, so that an unpacked archive can make the next one.
DIST_FILES := $(wildcard Makefile README.md CHANGELOG.md LICENSE *.rockspec runtime lua config spec examples docs bench \
	.ci .clang-format .clang-tidy .eslintrc.json .gitignore .luacheckrc .luarc.json)
ARCHIVE := $(BUILD)/moonq-$(VERSION).tar.gz

dist:
	@mkdir -p $(BUILD)
	@tar --create --file $(ARCHIVE) --use-compress-program 'gzip -n' --transform 's|^|moonq-$(VERSION)/|S' \
		--exclude-backups --exclude '.*.sw?' --sort name --owner 0 --group 0 --numeric-owner --mode go=u-w \
		$(if $(SOURCE_DATE_EPOCH),--mtime @$(SOURCE_DATE_EPOCH)) $(DIST_FILES)
	@echo $(ARCHIVE)
