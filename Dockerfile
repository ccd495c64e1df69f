FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY selector selector
COPY streams streams
RUN python -m venv /opt/adpick \
    && /opt/adpick/bin/pip install --no-cache-dir --constraint constraints.txt '.[msk,registry]'

FROM python:3.14-slim
COPY --from=build /opt/adpick /opt/adpick
ENV PATH=/opt/adpick/bin:$PATH
RUN useradd --create-home --uid 10001 adpick
USER 10001
WORKDIR /home/adpick
ENTRYPOINT ["adpick"]
CMD ["--help"]
