# Installing, and the Debian package. docs/installing.md lists what goes where.

PREFIX ?= /usr/local
LINKED ?= $(BUILD)

own = $(DESTDIR)$(PREFIX)/libexec/bailey
share = $(DESTDIR)$(PREFIX)/share
unit = $(DESTDIR)$(PREFIX)/lib/systemd/system/baileyd.service
placed = sed 's,/usr/local/,$(PREFIX)/,' $(1) | install -D -m 644 /dev/stdin "$(2)"
INSTALLED := $(BUILD)/bailey-probe $(VM_PROGRAMS) \
	$(BUILD)/completions/bailey.bash $(BUILD)/completions/baileyd.bash

.PHONY: install uninstall deb

# The programs find each other in their own folder, and only two are for a user to run.
install: $(addprefix $(LINKED)/,$(PROGRAMS)) $(INSTALLED) ## install below PREFIX, within DESTDIR
	$(if $(filter /%,$(PREFIX)),,$(error PREFIX must be a full path))
	install -D -t "$(own)" $(addprefix $(LINKED)/,$(PROGRAMS)) $(BUILD)/bailey-probe \
		$(VM_PROGRAMS)
	install -d "$(DESTDIR)$(PREFIX)/bin"
	ln -sf ../libexec/bailey/bailey ../libexec/bailey/baileyd "$(DESTDIR)$(PREFIX)/bin"
	install -D -m 644 -t "$(share)/man/man1" $(BUILD)/man/*.1
	install -D -m 644 -t "$(share)/man/man8" $(BUILD)/man/*.8
	install -D -m 644 $(BUILD)/completions/bailey.bash "$(share)/bash-completion/completions/bailey"
	install -m 644 $(BUILD)/completions/baileyd.bash "$(share)/bash-completion/completions/baileyd"
	install -D -m 644 -t "$(share)/zsh/site-functions" $(BUILD)/completions/_*
	install -D -m 644 -t "$(share)/fish/vendor_completions.d" $(BUILD)/completions/*.fish
	install -D -m 644 -t "$(share)/doc/bailey" README.md SECURITY.md LICENSE
	install -D -m 644 -t "$(share)/doc/bailey/docs" docs/*.md
	install -D -m 644 -t "$(share)/bailey" userspace/api/agent.proto deploy/alerts.yaml \
		deploy/hooks.d/container.yaml
	$(call placed,deploy/hooks.d/bailey.json,$(share)/bailey/hook.json)
	$(call placed,deploy/apparmor,$(share)/bailey/apparmor)
	$(call placed,deploy/baileyd.service,$(unit))

uninstall: ## remove what that installed
	rm -rf "$(own)" "$(share)/bailey" "$(share)/doc/bailey"
	rm -f "$(unit)" "$(share)/man/man8/baileyd.8" "$(share)/man/man1/bailey.1" \
		"$(share)"/man/man1/bailey-*.1
	for name in bailey baileyd; do \
		rm -f "$(DESTDIR)$(PREFIX)/bin/$$name" "$(share)/bash-completion/completions/$$name" \
			"$(share)/zsh/site-functions/_$$name" "$(share)/fish/vendor_completions.d/$$name.fish"; \
	done

# The package's programs load Debian's libraries, so Debian's security updates reach them.
# The C library comes first, so that the loader finds most symbols in the first place that it looks.
$(call programs_in,$(BUILD)/packaged,obj)
$(addprefix $(BUILD)/packaged/,$(PROGRAMS)):
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lc $($(@F)_libraries)

deb: $(addprefix $(BUILD)/packaged/,$(PROGRAMS)) $(INSTALLED) ## build the Debian package, in build/
	rm -rf $(BUILD)/packaged/debian
	$(MAKE) install PREFIX=/usr LINKED=$(BUILD)/packaged DESTDIR=$(abspath $(BUILD))/packaged/debian/bailey
	scripts/make-deb $(BUILD)/packaged $(VERSION) $(BUILD)
