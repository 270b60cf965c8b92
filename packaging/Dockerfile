# Untested: no container engine has built this file.
#
#   docker build -f packaging/Dockerfile -t millrace .
#   docker run -p 127.0.0.1:9092:9092 -v millrace:/data millrace
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /millrace ./cmd/millrace && mkdir /data

FROM scratch
COPY --from=build /millrace /millrace
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV KAFKA_LOG_DIRS=/data
# Unlike KAFKA_ variables, these give way to a mounted settings file.
ENV MILLRACE_DEFAULT_LISTENERS=PLAINTEXT://:9092 MILLRACE_DEFAULT_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
VOLUME /data
EXPOSE 9092
ENTRYPOINT ["/millrace"]
CMD ["serve"]
