<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- The jars that Join.java needs. The caller sets kafka.version. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>adpick</groupId>
  <artifactId>kafka-streams-peer</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${kafka.version}</version>
    </dependency>
  </dependencies>
</project>
