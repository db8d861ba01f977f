# make test-rocketmq runs the specs in this folder against a real broker. SPECS works as it does for make test.
.PHONY: test-rocketmq rocketmq-specs rocketmq-programs

ROCKETMQ := $(BUILD)/rocketmq

$(ROCKETMQ)/%/fetched: spec/rocketmq/%.pom.xml
	@echo "  FETCH $(@D)"
	@rm -rf $(@D)
	@mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DincludeScope=runtime \
		-DoutputDirectory=$(abspath $(@D))
	@touch $@

# Two Mavens must not fill the local repository at once.
$(ROCKETMQ)/peer/fetched: | $(ROCKETMQ)/broker/fetched

$(ROCKETMQ)/classes/Peer.class: spec/rocketmq/Peer.java $(ROCKETMQ)/peer/fetched
	@echo "  JAVAC $<"
	@javac -proc:none -cp '$(ROCKETMQ)/peer/*' -d $(@D) $<

$(ROCKETMQ)/classes/ClassicProducer.class: spec/rocketmq/ClassicProducer.java $(ROCKETMQ)/broker/fetched
	@echo "  JAVAC $<"
	@javac -proc:none -cp '$(ROCKETMQ)/broker/*' -d $(@D) $<

# All that spec/support/rocketmq.lua runs.
rocketmq-programs: $(ROCKETMQ)/broker/fetched $(ROCKETMQ)/classes/Peer.class $(ROCKETMQ)/classes/ClassicProducer.class

test-rocketmq:
	@.ci/packages install build test rocketmq
	@$(MAKE) -j$(JOBS) rocketmq-specs

rocketmq-specs: all $(BUILD)/spec/tests rocketmq-programs $(filter $(BUILD)/%,$(INTERPRETER))
	@BUILD=$(abspath $(BUILD)) LUA_CPATH='$(abspath $(BUILD))/?.so;;' spec/rocketmq/isolated $(INTERPRETER) spec/run.lua \
		$(if $(filter spec/%,$(SPECS)),,spec/rocketmq) $(SPECS)
