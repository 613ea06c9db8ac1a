# Runs clang-tidy on each of $(SOURCES) that has changed, or whose headers have, since it last passed. For `make lint`.

STAMPS = $(SOURCES:%=$(BUILD)/tidy/%.passed)

all: $(STAMPS)

# clang-tidy drops -MD and -o from its arguments, but lets these spellings of them through.
$(BUILD)/tidy/%.passed: % .clang-tidy cmake/Compiler.cmake
	@mkdir -p $(@D)
	@clang-tidy --quiet -p $(BUILD) --extra-arg=-fno-caret-diagnostics --extra-arg=-I$(CURDIR)/cli \
		--extra-arg=-Wp,-MMD,$(abspath $@).d --extra-arg=--output=$@ $<
	@touch $@

-include $(STAMPS:=.d)

# A header that has been deleted counts as changed.
%.h: ;
%.inc: ;
