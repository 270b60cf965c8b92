GOLANGCI_LINT = go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
CONCURRENT = node coordinator txn replica/... cluster/lifecycle cluster/quorum cluster/peer storage/... wire/transport/...

.PHONY: libraries shipped streams-suite balancing sharing migration streams build test quick race simulate planted fuzz lint lint-js vuln docs bench demo cluster release

build: ## Build bin/millrace.
	CGO_ENABLED=0 go build -trimpath -o bin/millrace ./cmd/millrace

test: quick race simulate libraries ## Run every test, those with real clients included.
	go test -count=1 -p 1 -timeout 15m ./bench ./interop

quick: ## Run the tests that need only Go.
	go test -short work

streams: ## Run the long tests with Java Streams instances, in about fifteen minutes.
	go test -count=1 -timeout 40m ./interop -streams -run 'LostCoordinator|ByLoad|Advice|Rescale|TestAdopt|TestSeek|CheckAgrees|ClientBefore44'

migration: ## Move a Java application here from each kind of source, in about five minutes.
	go test -count=1 -timeout 30m ./interop -migration -run TestMigration

libraries: ## Lint, type-check and test the JVM library and the wheel.
	scripts/test-libraries.sh

shipped: ## Use what make release built as its users would. It needs root, ip, helm, docker-compose and systemd-analyze.
	CI=true go test -count=1 -timeout 30m ./interop/shipped -dist $(CURDIR)/dist

streams-suite: build ## Run Kafka Streams' own integration tests, in about two hours; see jvm/streams-suite/run.sh.
	PROTOCOL=classic jvm/streams-suite/run.sh
	PROTOCOL=streams jvm/streams-suite/run.sh

balancing: ## Add, drain and kill brokers under a Java exactly-once application.
	go test -count=1 ./interop -balancing -run TestBrokersComeAndGo

sharing: ## Try quotas, tokens, new certificates and voters with real clients and tools. The alerts need promtool.
	go test -count=1 -v ./interop -sharing -run TestSharing

race: ## Run the tests of the concurrent packages under the race detector, which needs a C compiler.
	go test -short -race -timeout 15m -skip 'OutgrowARaftSegment|AtEvery' $(addprefix ./internal/,$(CONCURRENT))

simulate: ## Run whole clusters through seeded faults; SEEDS says how many.
	GOGC=800 go test -count=1 -timeout 0 ./internal/node -run '^TestSimulation$$' -seeds $(or $(SEEDS),200)

planted: ## Check that the simulation catches bugs that are planted in an overlay.
	scripts/planted-bugs.sh

fuzz: ## Fuzz each parser for ten minutes.
	scripts/fuzz.sh

lint: lint-js ## Check formatting, types and style.
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go build work
	go vet work
	$(GOLANGCI_LINT) run --allow-parallel-runners ./... ./bench/... ./examples/... ./interop/... ./packaging/image/...

lint-js: .ci/js/node_modules/.package-lock.json ## Check the console's scripts, which takes Node.js.
	.ci/js/node_modules/.bin/eslint --max-warnings 0 -c .ci/js/eslint.config.js internal/admin/console/assets .ci/js/eslint.config.js
	.ci/js/node_modules/.bin/tsc -p .ci/js

.ci/js/node_modules/.package-lock.json: .ci/js/package-lock.json
	cd .ci/js && npm ci --ignore-scripts --no-audit --no-fund

vuln: ## Look for known vulnerabilities; VULNDB names another copy of Go's database.
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 $(if $(VULNDB),-db $(VULNDB)) ./...

docs: ## Rewrite the generated parts of docs/.
	MILLRACE_WRITE_DOCS=1 go test -count=1 -run TestTheManual ./internal/config ./internal/node

demo: ## Run the example application on this manual.
	go run ./examples/demo

cluster: build ## Run three local nodes.
	scripts/cluster.sh bin/millrace

release: ## Build the archives, jar, wheels, images and chart into dist/; VERSION names them. It needs helm.
	scripts/release.sh $(VERSION)

bench: ## Measure Millrace beside Apache Kafka.
	go run ./bench
