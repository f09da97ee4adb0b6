<!-- Lists the books by price, and splits their titles into words. -->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:template match="/">
    <table>
      <xsl:for-each select="//book[price &gt; 12 and not(contains(title, 'k'))]">
        <xsl:sort select="price" data-type="number" order="descending"/>
        <tr id="{concat(@author, '-', @year mod 100)}">
          <xsl:call-template name="cells"><xsl:with-param name="text" select="string(title)"/></xsl:call-template>
          <xsl:copy-of select="p/node()"/>
        </tr>
      </xsl:for-each>
    </table>
  </xsl:template>
  <xsl:template name="cells">
    <xsl:param name="text"/>
    <xsl:choose>
      <xsl:when test="contains($text, ' ')">
        <td><xsl:value-of select="substring-before($text, ' ')"/></td>
        <xsl:call-template name="cells"><xsl:with-param name="text" select="substring-after($text, ' ')"/></xsl:call-template>
      </xsl:when>
      <xsl:otherwise><td><xsl:value-of select="string-length($text)"/></td></xsl:otherwise>
    </xsl:choose>
  </xsl:template>
</xsl:stylesheet>
